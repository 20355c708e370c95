"""Where annserve keeps what it can make or fetch again."""

import os
from pathlib import Path

import platformdirs


def cache_root() -> Path:
    return Path(os.environ.get("ANNSERVE_CACHE_DIR") or platformdirs.user_cache_dir("annserve"))
