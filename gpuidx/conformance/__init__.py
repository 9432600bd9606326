"""Cases that say whether a device, or another implementation, keeps gpuidx's promises.

`python -m gpuidx.conformance` runs them on this machine's devices.
"""

from gpuidx.conformance._comparison import Finding, compare, tabulate

__all__ = ["Finding", "compare", "tabulate"]

# Pickles name the public module.
Finding.__module__ = __name__
