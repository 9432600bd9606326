"""The NumPy back end. It works in blocks that fit the cache, on flat, checked keys."""
