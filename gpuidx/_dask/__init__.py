"""Dask arrays. A call becomes tasks that run gpuidx on NumPy chunks, and Dask schedules them."""
