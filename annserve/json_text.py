"""Python values as JSON. Metadata and filters share this, so that a value finds the items that hold it."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np


def _plain(value: Any) -> Any:
    """What msgspec does not write by itself: NumPy's and pandas' values, and subclasses."""
    if isinstance(value, np.floating | np.datetime64):
        return float(str(value)) if isinstance(value, np.floating) else str(value)
    if isinstance(value, Mapping):
        return dict(value)
    for method in ("tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"JSON has no form for {type(value).__name__}")


encode = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode
