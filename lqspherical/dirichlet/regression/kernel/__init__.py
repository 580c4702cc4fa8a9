"""The compiled loops of the weighted l_q fit. Each module imports Numba.

They allocate nothing and use no array expressions, which keeps compilation to seconds. A design is
stored as ``columns``, of shape (d, n), so that loops run along the rows. An index is cast to uint64
where Numba would otherwise test its sign, which prevents vectorization. ``descent`` is minus the
gradient of the loss.
"""

from typing import Any

import numpy as np

# Numba gives the literal 0 its own type, for which it would compile each callee again.
ZERO: Any = np.intp(0)
