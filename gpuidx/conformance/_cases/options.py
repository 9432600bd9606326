"""The options whose defaults have changed since the first cases were stored."""

from gpuidx.conformance._calls import HostCall

_CHANGED = ("exact", "include_self", "dtype")


def with_released_options(call: HostCall) -> HostCall:
    """Spell out the defaults of 0.2.0, so that a case keeps its digest, and reports compare."""
    reduction, released = reduction_of(call), dict[str, object]()
    if not isinstance(reduction, str):
        return call
    if reduction in ("add", "mean"):
        released["exact"] = False
    if call.function != "segment_reduce":
        if reduction == "mean":
            released["include_self"] = True
    elif reduction in ("add", "mul", "mean") and (dtype := call.args[0].dtype).kind in "biu":
        released["dtype"] = dtype.name
    return call._replace(kwargs=released | call.kwargs)


def without_options(call: HostCall) -> HostCall:
    return call.without(_CHANGED)


def reduction_of(call: HostCall) -> object:
    if call.function.startswith("at."):
        return call.function.removeprefix("at.")
    return call.kwargs.get("reduction", "add" if call.function == "segment_reduce" else None)
