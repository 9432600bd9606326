"""The CUDA back end.

`choose` turns shapes and strides into a `LaunchPlan` of kernel launches, once. `backend` binds a
call's addresses to it, and `runtime`, the only module that touches CuPy, launches it.
"""
