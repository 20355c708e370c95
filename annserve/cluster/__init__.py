"""Shards on a Ray cluster: built as its tasks, and searched in its actors. It needs the extra `ray`."""

from annserve.cluster.building import RayWorkers
from annserve.cluster.serving import RayOpener

__all__ = ["RayOpener", "RayWorkers"]
