"""Type aliases for vectorised code."""

from typing import Any

import numpy as np

type Scalar = float | np.floating | np.integer
type Numeric = float | np.ndarray  # a scalar, or an array that broadcasts against the other arguments

# A value whose kind is fixed at run time: a float for a single belief at a scalar argument, and an array
# otherwise. As in NumPy's own stubs this is `Any`, because a union would make every caller narrow it.
type FloatOrArray = Any
