"""The engine that needs only NumPy. It also takes objects and byte-swapped arrays.

A slot is one index with the row that it names, and a key is that row's number in x. Slots are
turned into keys a block at a time, so that temporaries stay small.
"""
