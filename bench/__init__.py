"""Benchmarks. Run each from the repository's root, as `python -m bench.cpu` and so on."""
