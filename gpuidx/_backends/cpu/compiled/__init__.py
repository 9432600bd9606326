"""The engine made of loops that Numba compiles.

One loop, `walk`, goes through any index map and lists addresses. It hands each list to a small loop
that moves or folds the rows there. So each dtype and reduction compiles only that small loop.
"""
