"""SciPy's sparse product, which is a weighted sum over segments."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from bench.peers import Run


class SciPyPeer:
    def segment_reduce(
        self, x: Any, offsets: Any, indices: Any = None, weights: Any = None
    ) -> list[Run]:
        if indices is None:
            indices, weights = np.arange(len(x), dtype=np.int32), np.ones_like(x)
            offsets = offsets.astype(np.int32)
        matrix = csr_array((weights, indices, offsets), (len(offsets) - 1, len(x)))
        return [lambda: matrix @ x]
