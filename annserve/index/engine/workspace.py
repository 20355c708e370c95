"""The memory that one thread searches in. Every size here is the bound on a write in the kernels."""

from typing import Any

import numpy as np

from annserve import limits
from annserve.alignment import aligned
from annserve.kernels.exact import TILE_BYTES
from annserve.kernels.layout import CHUNK, CLIQUE, GROUP, LANES, LOG_ROUNDS, ROUNDS, SKETCH, Query, Scratch
from annserve.kernels.rank import SPARE

USUAL_POOL = 256  # nearest rows that a query keeps track of
LARGEST_POOL = limits.K + 1  # a search by id asks for one more than it returns
_TAIL = 64  # vector loads and stores may run this far past the last entry


def new_scratch(
    width: int, anchors: int = 0, *, axes: int = 0, parts: int = 0, centre_blocks: int = 0, pool: int = 1
) -> Scratch:
    """Room for routing among so many anchors, parts and so on, or for an exact search without them."""
    queries = [_new_query(width, anchors + axes, pool) for _ in range(GROUP)]
    blocks = max(CHUNK, centre_blocks, anchors // LANES) if parts else 0  # scanned at once
    fresh = max(CHUNK * LANES if parts else 0, TILE_BYTES // SKETCH)  # rows measured at once
    scratch = Scratch(
        group=np.array([query.address for query in queries]),
        query=queries[0],
        table=_room(axes * LANES, np.uint8),
        table_sums=_room(axes * 16, np.float32),
        estimates=_room(blocks * LANES, np.float32),
        scales=_room(blocks * LANES, np.float32),
        visible=_room(blocks * LANES, np.float32),
        allowed=_room(blocks, np.uint32),
        masks=_room(max(blocks, fresh // 2), np.uint32),
        picks=_room(blocks * LANES, np.uint32),  # no fewer than the parts, since each has a centre's lane
        blocks=_room(parts + anchors, np.uint32),
        parts=_room(max(parts, CHUNK), np.uint32),
        inputs=_room(parts + anchors, np.float32),
        slots=_room(fresh, np.uint32),
        distances=_room(fresh, np.float32),
        targets=_room(fresh * CLIQUE if parts else 0, np.uint32),
        work=np.zeros(ROUNDS + 1, np.int64),
        log=np.zeros(3 * LOG_ROUNDS, np.int64),
    )
    scratch.keep(queries)
    return scratch


def _new_query(width: int, products: int, pool: int) -> Query:
    listed = 2 * pool + SPARE + LANES
    return Query(
        vector=aligned(width, np.float64),
        point=aligned(width, np.float32),
        coarse=aligned(width, np.uint8),
        words=aligned(width, np.int16),
        products=_room(products, np.float32),
        doubts=aligned(LANES, np.float32),
        nearest=_room(pool, np.float32),
        shortlist=_room(listed, np.uint32),
        floors=_room(listed, np.float32),
        distances=_room(pool + listed, np.float64),
        rows=_room(pool + listed, np.float64),
        spare_distances=_room(pool + listed, np.float64),
        spare_rows=_room(pool + listed, np.float64),
    )


def _room(entries: int, dtype: Any) -> Any:
    return aligned(entries + _TAIL, dtype)
