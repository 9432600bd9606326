"""The JSON report. Digests let two machines' reports be compared case by case."""

import json
import platform
import sys
from typing import Any

FORMAT = 1

_PACKAGES = ("gpuidx", "numpy", "ml_dtypes", "cupy", "torch", "jax")


def as_json(command: dict[str, Any], results: dict[str, Any]) -> str:
    loaded = (name for name in _PACKAGES if sys.modules.get(name))
    versions = {name: str(sys.modules[name].__version__) for name in loaded}
    report = {
        "format": FORMAT,
        "platform": platform.platform(),
        "versions": {"python": platform.python_version(), **versions},
        "options": command,
        **results,
    }
    return json.dumps(report, indent=1) + "\n"
