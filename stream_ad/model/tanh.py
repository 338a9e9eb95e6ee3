"""A quick tanh for scoring. NumPy's own takes longer than all of a network's matrix products."""

import numpy as np

from stream_ad.compiled import compiled
from stream_ad.records import Singles

# A minimax rational function of x², within 2e-8 of tanh(x) / x up to _FLAT. Highest power first.
_ABOVE = np.array([1.33547352e-08, 2.06091418e-05, 3.49559202e-03, 0.133810290, 1.0], np.float32)
_BELOW = np.array([7.77659030e-07, 3.28564098e-04, 2.58769973e-02, 0.467143446, 1.0], np.float32)
_FLAT = np.float32(9.0)  # from here on tanh is 1 in single precision


@compiled
def _fill(values: Singles, out: Singles) -> None:
    for index in range(len(values)):
        x = values[index]
        x = _FLAT if x > _FLAT else -_FLAT if x < -_FLAT else x
        square, above, below = x * x, _ABOVE[0], _BELOW[0]
        for power in range(1, len(_ABOVE)):
            above, below = above * square + _ABOVE[power], below * square + _BELOW[power]
        out[index] = x * above / below


def tanh(values: Singles) -> Singles:
    out = np.empty(values.shape, np.float32)
    _fill(values.ravel(), out.ravel())
    return out
