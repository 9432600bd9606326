"""The CPU back end. It has two engines, which give the same bits: `compiled` calls the C++ loops
in kernels/cpu, and `plain` does everything in NumPy calls.
"""
