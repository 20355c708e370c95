"""What the search kernels read and write.

Routing and sketches work on *points*: vectors moved into a space where every metric is a squared
Euclidean distance of about unit size. Only the final ranking reads true vectors.
"""

from annserve.kernels.structs import Bytes, Doubles, Floats, Indices, Longs, Struct, Words

L2, COSINE, DOT = range(3)
FAR = 1e38  # farther than any point, and still a float32
HORIZON = 1e12  # points are pulled in to this size, so that their squares fit a float32

LANES = 32  # rows in a part, and lanes in a block of codes
TERMS = 4 * LANES  # bytes that end a block: a bfloat16 scale and bias a lane
CLIQUE = 16  # parts in a row's clique
CHUNK = 512  # parts scanned at a time
GROUP = 8  # queries that share each read of a matrix, or of the rows in an exact search

# A record is one cache line of these fields, and then the row's sketch: its point as int8.
CLIQUE_LOW, CLIQUE_HIGH = 0, 32  # each part number's low 16 and high 8 bits
SCALE, NORM, ROUNDING = 48, 52, 56  # float32: the sketch's step; |point|² + lift; the step, or 0 if lossless
SKETCH = 64

# Scratch.work counts these, which is all that a search's time depends on.
CENTRE_BLOCKS, PARTS, MEASURED, VOTERS, ROUNDS = range(5)
LOG_ROUNDS = 256  # Scratch.log has (woken?, parts opened so far, rows measured so far) for this many


class Matrix(Struct):
    """Rows of int8, in groups of 64: 64 int32 that cancel a query's offset, then four columns at a time."""

    values: Bytes
    steps: Floats  # what one unit of each row is worth
    norms: Floats  # each row's squared length plus its lift; FAR for a row that is never nearest


class Blocks(Struct):
    """Product codes of residuals. A block's lanes stand for consecutive slots, or consecutive parts."""

    codes: Bytes
    size: int  # bytes a block: 16 a subspace, then TERMS
    heads: Indices  # two a block: its anchor, and what its first lane stands for


class Shelf(Struct):
    """Stored rows, by slot."""

    records: Bytes
    record_size: int
    vectors: Bytes  # the true vectors: float32, or int8 to be added to `byte_origin`
    vector_size: int
    byte_origin: Doubles  # empty for float32
    rows: Indices
    parts: Blocks


class Space(Struct):
    """point = (vector − origin) · gain, with the vector at unit length unless the metric is L2."""

    metric: int
    dim: int
    width: int  # dim, rounded up to 64
    gain: float
    centre: Doubles  # the origin for routing
    sketch_origin: Doubles


class Router(Struct):
    """What leads from a query to the parts worth opening."""

    anchors: Matrix
    axes: Matrix  # the directions that codes describe
    codebook: Floats  # 16 values an axis
    subspaces: int
    span: int  # axes a subspace
    noise: float  # the deviation of an estimate, at unit scale and unit distance
    centres: Blocks
    first_centres: Indices  # each anchor's first block of centres, and then the number of blocks
    part_count: int


class Scope(Struct):
    """The rows that a search may return: built ones, and those added since. Empty bits allow everything."""

    built: Shelf
    built_bits: Bytes  # one a slot
    part_bits: Bytes  # set if any slot of the part is
    anchor_bits: Bytes
    added: Shelf
    added_bits: Bytes
    newest_added: Longs  # each anchor's last overflow part, or −1
    earlier_added: Longs  # each overflow part's predecessor under its anchor, or −1


class Plan(Struct):
    """How hard to search. The *edge* is the distance of the pool-th nearest row so far."""

    pool: int
    anchors: int  # whose parts' centres are compared
    parts: int  # woken by their centres
    seeds: int  # rows measured before there is an edge
    sigmas: float  # a row is measured if its estimate, less this much noise,
    slack: float  # is within the edge widened by this share
    gain: float  # the vote of a row on the edge, where 1 fires a part; 0 turns the memory off
    reach: float  # votes fall to nothing this share beyond the edge
    crowd: float  # slack and reach have halved once this many rows are measured


class Job(Struct):
    """One kind of search, ready for any number of queries."""

    space: Space
    router: Router
    scope: Scope
    k: int
    plan: Plan
    wary: Plan  # for queries whose nearest rows the scope hides
    overflow: Plan  # for added rows
    hidden_share: float  # of the rows near a query, that may be hidden before it is wary; 0: always wary
    tolerance: int  # widening stops when it finds no more rows within the edge than this
    budget: int  # of parts, past which an exact search is cheaper


class Query(Struct):
    """One query's progress towards its k nearest rows."""

    valid: int = 0
    vector: Doubles
    shrink: float = 0.0  # brings the vector to unit length, unless the metric is L2
    point: Floats

    coarse: Bytes  # the point in 7 bits, plus 64
    coarse_step: float = 0.0
    coarse_norm: float = 0.0
    products: Floats  # with each anchor, which become squared distances, and then with each axis

    words: Words  # the point in 13 bits, from the sketches' origin
    word_step: float = 0.0
    norm: float = 0.0
    doubt: float = 0.0  # these three bound the error of a distance to a sketch
    scale_doubt: float = 0.0
    rounding_doubt: float = 0.0
    doubts: Floats

    k: int = 0
    pool: int = 0
    nearest: Floats  # the least upper bounds so far: in order, or as a heap
    radius_place: int = 0
    edge_place: int = 0
    gained: int = 0  # how many have entered it
    listed: int = 0
    shortlist: Indices  # slots that may be among the k nearest
    floors: Floats  # and their lower bounds
    ranked: int = 0
    distances: Doubles  # true ones
    rows: Doubles  # as floats, which SIMD compares as readily
    spare_distances: Doubles
    spare_rows: Doubles


class Scratch(Struct):
    """One thread's room for searching."""

    group: Longs  # the addresses of GROUP queries
    query: Query  # the one being routed

    table: Bytes
    table_sums: Floats
    table_step: float = 0.0
    table_noise: float = 0.0  # the variance that rounding the table adds, at unit scale
    least_edge: float = 0.0  # shares of the edge are taken of at least this

    estimates: Floats  # of the lanes last scanned
    scales: Floats
    allowed: Indices  # their masks
    visible: Floats  # estimates, with FAR where the mask is clear
    masks: Indices
    picks: Indices
    blocks: Indices

    parts: Indices  # in the order opened
    opened: int = 0
    scanned: int = 0
    inputs: Floats  # each part's summed votes, and then a mark for each anchor
    rest: float = 0.0  # an input at or below this is left from an earlier query

    slots: Indices  # of the rows just measured
    distances: Floats
    fresh: int = 0
    targets: Indices  # their cliques
    measured: int = 0
    hidden: int = 0  # rows that would have been measured, but for the scope

    work: Longs
    rounds: int = 0
    log: Longs
