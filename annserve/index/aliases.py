"""Names for the arrays that pass between the items and the engine."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Arrays: TypeAlias = Mapping[str, NDArray[Any]]  # stored ones, by name
Mask: TypeAlias = NDArray[np.bool_]  # a flag for each row
Rows: TypeAlias = NDArray[np.int64]
