"""The papers' experiments on associative memories, run again and set beside the published figures."""

from pathlib import Path

import numpy as np

from annserve.errors import InvalidInputError
from annserve.memories.base import as_setting
from annserve.report import Block, Report
from annserve.reproduce import capacity, membership, published, records, retrieval

QUICK = {
    "published": published.run,
    "retrieval": retrieval.run,
    "membership": membership.run,
    "capacity": capacity.run,
    "records": records.run,
}
EXPERIMENTS = (*QUICK, "decisive", "all")


def run(experiment: str | None = None, *, seed: int = 0, data: Path | None = None) -> Report:
    """One experiment, or by default all that need neither PyTorch nor a download.

    `data` is a folder with Fashion-MNIST, for `decisive`. An experiment gives the same figures alone and
    among the others.
    """
    if experiment not in (None, *EXPERIMENTS):
        raise InvalidInputError(
            f"unknown experiment {experiment!r}; use one of {', '.join(EXPERIMENTS)}", field="experiment"
        )
    seed = as_setting(seed, "seed", 0, 2**63 - 1)
    last: list[Block] = []
    if experiment in ("decisive", "all"):  # it runs first, so that a lack of PyTorch or data shows at once
        from annserve.reproduce import decisive, fashion

        last = decisive.run(fashion.load(data), seed)
    elif data is not None:
        raise InvalidInputError("only the decisive experiment reads a data folder", field="data")

    chosen = [measure for name, measure in QUICK.items() if experiment in (None, "all", name)]
    blocks = [block for measure in chosen for block in measure(np.random.default_rng(seed))]
    return Report("Associative memories, reproduced", blocks + last, subtitle=f"Seed {seed}")
