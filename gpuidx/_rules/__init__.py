"""The rules of the operators, and the wording of their errors: no device and no array library."""
