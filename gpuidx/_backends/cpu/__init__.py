"""The CPU back end.

`gather`, `scatter` and `segments` cut a call into parts for the cache and the threads. An engine
runs each part: `vectorised` in NumPy calls, or `compiled` in Numba's loops.
"""
