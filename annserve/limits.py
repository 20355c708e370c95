"""The stated limits. Input past one is refused before any work is done on it."""

DIMENSION = 16_384
K = 10_000
SHARDS = 256
BATCH = 10_000  # queries or items in one request
HITS = 1_000_000  # in one answer over HTTP
VALUES = 2**24  # of the vectors in one answer over HTTP
ANSWER_BYTES = 256 * 2**20
BODY_BYTES = 32 * 2**20
FILTER_DEPTH = 32
FILTER_CONDITIONS = 1_024
FILTER_VALUES = 100_000  # in all the lists of one filter
METADATA_DEPTH = 64
METADATA_BYTES = 64 * 2**10  # of one item
