"""The switch: it puts gpuidx in the place of torch's own kernels, below autograd."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

import torch

from gpuidx._rules.options import flag
from gpuidx.torch import _bad_indices, _inductor, _takeover
from gpuidx.torch._operators import OPERATORS, Operator

_lock = threading.RLock()
_installed = ExitStack()


class Switch:
    """What `enable` gives. It is on until `disable`, or until its `with` block ends.

    Attributes
    ----------
    calls, missed : Counter
        By the operator's name: the calls that gpuidx ran, and those that it handed back to torch.
    """

    def __init__(self, *, exact: bool = False) -> None:
        self._tally = _takeover.Tally(flag("exact", exact))
        with _lock:
            if not _takeover.live:
                _install()
            _takeover.live += (self._tally,)

    @property
    def calls(self) -> Counter[str]:
        return self._tally.calls

    @property
    def missed(self) -> Counter[str]:
        return self._tally.missed

    def check(self) -> None:
        """Wait for the GPU, and raise an `IndexError` if any call so far had a bad index."""
        _bad_indices.check()

    def disable(self) -> None:
        """Give torch its kernels back, unless another switch is on, and then `check`."""
        with _lock:
            if self._tally not in _takeover.live:
                return
            _takeover.live = tuple(tally for tally in _takeover.live if tally is not self._tally)
            if not _takeover.live:
                _installed.close()
        if not _bad_indices.is_capturing():
            self.check()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.disable()


def enable(*, exact: bool = False) -> Switch:
    """Run torch's indexed writes in gpuidx, in every thread and in backward passes.

    Parameters
    ----------
    exact : bool
        Whether each sum and mean is the true one, rounded once. The newest switch decides.

    Returns
    -------
    Switch
        It need not be kept: torch gets its kernels back only from `disable`.

    Examples
    --------
    >>> import torch, gpuidx.torch
    >>> with gpuidx.torch.enable() as switch:
    ...     torch.zeros(2).index_add(0, torch.tensor([1, 1]), torch.ones(2))
    tensor([0., 2.])
    >>> switch.calls, switch.missed
    (Counter({'index_add': 1}), Counter())
    """
    return Switch(exact=exact)


def _install() -> None:
    _installed.enter_context(_inductor.warning_of_plain_graphs())
    library = torch.library.Library("aten", "IMPL")
    _installed.callback(library._destroy)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for device in ("CPU", "CUDA") if torch.backends.cuda.is_built() else ("CPU",):
            for operator in OPERATORS:
                kernel = _kernel(operator, torch.library.get_kernel(operator.overload, device))
                library.impl(
                    operator.overload, kernel, device, with_keyset=True, allow_override=True
                )


def _kernel(operator: Operator, torchs: Any) -> Callable[..., Any]:
    # After a graph break, Dynamo would try to compile this as it would the user's own code.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        return _takeover.take_over(operator, partial(torchs.call_boxed, keys), args, kwargs)

    return kernel
