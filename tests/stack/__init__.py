"""Real CuPy and real CUDA torch, over a mock driver that hands kernels to the emulator.

ci/stack puts site/ on Python's path, so every process that it starts runs this way.
docs/testing.md says what the mock checks and what it cannot see.
"""
