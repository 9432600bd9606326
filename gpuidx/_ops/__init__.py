"""The public functions, and the primitives that they become."""
