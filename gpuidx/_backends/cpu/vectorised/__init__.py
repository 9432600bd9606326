"""The engine that needs only NumPy. It works in cache-sized blocks, on flat, checked keys."""
