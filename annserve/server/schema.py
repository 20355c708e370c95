"""The bodies of requests and answers. These types both validate requests and make the OpenAPI schema."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from annserve import limits

Id = Annotated[int | str, Meta(description="An int64 or a string: one type in each index.")]
Ids = Annotated[list[Id], Meta(max_length=limits.BATCH)]
Metadata = dict[str, Any]
Filter = Annotated[
    dict[str, Any],
    Meta(description="Mongo-style conditions on metadata.", examples=[{"year": {"$gte": 2020}}]),
]
Vector = Annotated[
    Annotated[list[float], Meta(max_length=limits.DIMENSION)] | bytes,
    Meta(description="Numbers, or base64 of little-endian float32."),
]
Encoding = Annotated[Literal["numbers", "base64"], Meta(description="How the answer writes its vectors.")]


class Request(Struct, forbid_unknown_fields=True, kw_only=True, gc=False):
    pass


class Item(Request):
    id: Id
    vector: Vector
    metadata: Metadata | None = None


def _undecoded(entry: dict[str, Any]) -> Meta:
    """Marks a long list that is decoded entry by entry. One call for all would stall every other thread."""
    return Meta(max_length=limits.BATCH, extra_json_schema={"items": entry})


class Options(Request, kw_only=True):
    k: Annotated[int, Meta(ge=1, le=limits.K)] = 10
    recall: Annotated[float, Meta(gt=0, le=1, description="The share of true neighbours to find.")] | None = (
        None
    )
    effort: (
        Annotated[float, Meta(gt=0, description="Instead of recall: 1 is the index's default.")] | None
    ) = None
    filter: Filter | None = None


class SearchOptions(Options, kw_only=True):
    exact: bool = False
    max_distance: Annotated[float, Meta(description="Leave out hits farther than this.")] | None = None
    include_vectors: bool = False


class Search(SearchOptions):
    """Give `vector`, or the `id` of a stored item, which is then left out of its own answer."""

    vector: Vector | None = None
    id: Id | None = None


class Batch(SearchOptions):
    vectors: Annotated[list[Raw], _undecoded(msgspec.json.schema(Vector))]


class Explain(Options):
    vector: Vector | None = None
    id: Id | None = None


class Upsert(Request):
    items: Annotated[list[Raw], _undecoded({"$ref": "#/components/schemas/Item"})]


class Delete(Request):
    """Give `ids` or `filter`."""

    ids: Ids | None = None
    filter: Filter | None = None


class Get(Request):
    ids: Ids
    encoding: Encoding = "numbers"


class SetMetadata(Request):
    """Replaces the metadata of each id with the entry at the same place."""

    ids: Ids
    metadata: Annotated[list[Raw], _undecoded({"type": ["object", "null"]})]


class Count(Request):
    filter: Filter | None = None


class List(Request):
    """Items in the order of their ids. For the next page, pass the answer's `next` as `after`."""

    filter: Filter | None = None
    limit: Annotated[int, Meta(ge=1, le=limits.BATCH)] = 100
    after: Id | None = None
    include_vectors: bool = False
    encoding: Encoding = "numbers"


class Create(Request):
    dim: Annotated[int, Meta(ge=1, le=limits.DIMENSION)]
    metric: Literal["l2", "cosine", "dot"] = "l2"
    target_recall: Annotated[float, Meta(gt=0, le=1)] = 0.95


class Empty(Request):
    pass


class Hit(Struct):
    id: Id
    distance: Annotated[float, Meta(description="Euclidean, 1 − cosine, or minus the dot product.")]
    metadata: Metadata
    vector: list[float] = []


class Results(Struct):
    results: list[Hit]
    took_ms: float
    version: int


class BatchResults(Struct):
    results: list[list[Hit]]
    took_ms: float
    version: int


class Round(Struct):
    cause: Literal["woken", "fired"]
    parts: list[int]
    measured: int


class Explanation(Struct):
    parts: int
    measured: int
    rounds: list[Round]


class Stored(Struct):
    id: Id
    metadata: Metadata
    vector: list[float] | bytes = []


class Items(Struct):
    items: list[Stored]


class Page(Items):
    next: Id | None


class Counted(Struct):
    """How many items match, or were written or deleted."""

    count: int


class Compacted(Struct):
    compacted: Annotated[bool, Meta(description="False if there was nothing to fold in.")]


class LiveRecall(Struct):
    """The recall of a sample of real queries, with its 95% interval."""

    estimate: float
    low: float
    high: float
    samples: int
    target: Annotated[float, Meta(description="The mean recall that those queries were promised.")]
    below_target: Annotated[bool, Meta(description="The whole interval is under the target.")]


class Info(Struct):
    """Also holds whatever else `annserve info --json` prints, such as the calibration."""

    name: str
    version: int
    rows: int
    dim: int
    metric: str
    pending: int
    refused: Annotated[str | None, Meta(description="Why a newer version is not being served.")]
    live_recall: LiveRecall | None


class Unserved(Struct):
    name: str
    refused: str


class Indexes(Struct):
    indexes: list[Info]
    unserved: list[Unserved]


class Status(Struct):
    status: str


class Problem(Struct):
    code: str
    message: str
    field: str | None


class Failure(Struct):
    error: Problem
