"""What a report or a benchmark ran on."""

import platform
import re
from pathlib import Path

from gpuidx._backends.cpu import settings


def processor() -> str:
    described = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", described.read_text() if described.exists() else "")
    return f"{model[1] if model else platform.machine()}, {settings.current.threads} threads"
