"""Closed forms for memories of messages drawn uniformly at random.

c is the number of clusters, ℓ the neurons in each, M the messages stored and e the symbols erased.

The published forms take connections to be independent. Those that share a neuron are not, so these forms
are optimistic: slightly in a well-filled network, and several times over in a sparse one. The two `_bound`
functions allow for that, and sizing uses them.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from itertools import combinations

import numpy as np

from annserve.errors import InvalidInputError
from annserve.memories.base import as_setting

_MOST = 2**40  # messages or neurons that a search for a size considers
_EXACT_CLUSTERS = 6  # false_accepts_bound follows every subset of the connections: 2¹⁵ of them at c = 6


def density(neurons: int, messages: int) -> float:
    """p = 1 − (1 − ℓ⁻²)^M: the share of a clique network's connections that are in use."""
    return _at_least_once(
        as_setting(neurons, "neurons", 1, _MOST) ** -2, as_setting(messages, "messages", 0, _MOST)
    )


def erasure_error(clusters: int, neurons: int, messages: int, erased: int) -> float:
    """1 − (1 − p^(c−e))^((ℓ−1)e): the chance that one iteration leaves a wrong neuron on."""
    known = _known(clusters, erased)
    return _at_least_once(density(neurons, messages) ** known, (neurons - 1) * erased)


def false_accepts(clusters: int, neurons: int, messages: int) -> float:
    """p^(c(c−1)/2): the chance that a message which was not stored is accepted."""
    return density(neurons, messages) ** math.comb(as_setting(clusters, "clusters", 2), 2)


def clique_bits(clusters: int, neurons: int) -> int:
    """c(c−1)ℓ²/2: a bit for each possible connection."""
    return math.comb(as_setting(clusters, "clusters", 2), 2) * as_setting(neurons, "neurons", 1) ** 2


def efficiency(clusters: int, neurons: int, messages: int) -> float:
    """M c log₂ℓ over the network's bits."""
    bits = clique_bits(clusters, neurons)
    return as_setting(messages, "messages", 0, _MOST) * clusters * math.log2(neurons) / bits


def willshaw_density(neurons: int, active: int, messages: int) -> float:
    """1 − (1 − a(a−1)/(n(n−1)))^M, for n neurons with a active."""
    pairs = math.comb(as_setting(active, "active", 2, as_setting(neurons, "neurons", 2)), 2)
    return _at_least_once(pairs / math.comb(neurons, 2), as_setting(messages, "messages", 0, _MOST))


def hopfield_capacity(neurons: int) -> float:
    """d / (2 ln d): about how many patterns d neurons hold."""
    return as_setting(neurons, "neurons", 2) / (2 * math.log(neurons))


def hopfield_unstable(neurons: int, messages: int) -> float:
    """The chance that a stored pattern is not a fixed point, with the others' crosstalk taken as Gaussian."""
    signal, others = as_setting(neurons, "neurons", 2) - 1, as_setting(messages, "messages", 1, _MOST) - 1
    return _at_least_once(math.erfc(math.sqrt(signal / others / 2)) / 2, neurons) if others else 0.0


def hopfield_bits(neurons: int, messages: int) -> float:
    """d(d−1)/2 weights, each of which takes one of M + 1 values. An empty network counts as binary."""
    values = max(as_setting(messages, "messages", 0, _MOST) + 1, 2)
    return math.comb(as_setting(neurons, "neurons", 2), 2) * math.log2(values)


def bloom_bits(error: float) -> float:
    """The bits a message that a Bloom filter needs for this rate of false accepts: log₂(1/error) / ln 2."""
    return -math.log2(_rate(error)) / math.log(2)


def erasure_error_bound(clusters: int, neurons: int, messages: int, erased: int) -> float:
    """`erasure_error`, allowing for a wrong neuron that many messages use being joined to many others.

    It is used by K ~ Binomial(M, 1/ℓ) messages, and then joined to all the c − e known neurons with
    probability (1 − (1 − 1/ℓ)^K)^(c−e).
    """
    from scipy.stats import binom

    known = _known(clusters, erased)
    share = 1 / as_setting(neurons, "neurons", 1, _MOST)
    mean = as_setting(messages, "messages", 0, _MOST) * share
    if density(neurons, messages) == 1:
        return float(neurons > 1 and erased > 0)
    reach = 12 * math.sqrt(mean) + 30  # the counts beyond are too unlikely to matter
    uses = np.arange(max(int(mean - reach), 0), min(int(mean + reach), messages) + 1)
    joined = float(binom.pmf(uses, messages, share) @ (-np.expm1(uses * math.log1p(-share))) ** known)
    return _at_least_once(joined, (neurons - 1) * erased)


def false_accepts_bound(clusters: int, neurons: int, messages: int) -> float:
    """`false_accepts`, allowing for one stored message supplying several of a probe's connections.

    For each set of the probe's neurons, the stored messages that share just that set are taken as an
    independent Poisson count. Past six clusters only six are counted, which overstates the rate.
    """
    counted = min(as_setting(clusters, "clusters", 2), _EXACT_CLUSTERS)
    share = 1 / as_setting(neurons, "neurons", 1, _MOST)
    messages = as_setting(messages, "messages", 0, _MOST)
    flags = {pair: 1 << place for place, pair in enumerate(combinations(range(counted), 2))}
    subsets = np.arange(2 ** len(flags))
    chance = (subsets == 0).astype(np.float64)  # that just this subset of the connections is present
    # A stored message that shares all the neurons is the probe itself, which is rightly accepted.
    for size in range(2, min(counted, clusters - 1) + 1):
        some = -math.expm1(-messages * share**size * (1 - share) ** (counted - size))
        for shared in combinations(range(counted), size):
            supplied = sum(flags[pair] for pair in combinations(shared, 2))
            chance = (1 - some) * chance + some * np.bincount(subsets | supplied, chance)
    return float(chance[-1])


def neurons_needed(messages: int, *, error: float, clusters: int = 8, erased: int = 0) -> int:
    """The neurons a cluster with which a clique network holds this many random messages at this error rate.

    With `erased` symbols, the error is a failure to recall a stored message in one iteration; more
    iterations do better. With none, it is a false accept.
    """
    rate, error = _error_rate(clusters, erased), _rate(error)
    # Start where the messages are a small share of those possible. Below, few accepts are left to be false.
    enough = fewest = max(math.ceil((2 * as_setting(messages, "messages", 0, _MOST)) ** (1 / clusters)), 2)
    while rate(enough, messages) > error:
        enough *= 2
        if enough > _MOST:
            raise InvalidInputError(
                f"no network of {clusters} clusters reaches this error rate", field="error"
            )
    return bisect_left(range(enough), True, fewest, key=lambda neurons: rate(neurons, messages) <= error)


def capacity(clusters: int, neurons: int, *, error: float, erased: int = 0) -> int:
    """The most random messages that a clique network holds at this error rate, as in `neurons_needed`."""
    rate, error = _error_rate(clusters, erased), _rate(error)
    saturating = 64 * as_setting(neurons, "neurons", 2) ** 2  # by then every connection is in use
    loads = range(min(saturating, _MOST))
    return bisect_left(loads, True, key=lambda messages: rate(neurons, messages) > error) - 1


def _error_rate(clusters: int, erased: int) -> Callable[[int, int], float]:
    if _known(clusters, erased) < clusters:
        return lambda neurons, messages: erasure_error_bound(clusters, neurons, messages, erased)
    return lambda neurons, messages: false_accepts_bound(clusters, neurons, messages)


def _known(clusters: int, erased: int) -> int:
    return as_setting(clusters, "clusters", 2) - as_setting(erased, "erased", 0, clusters - 1)


def _rate(error: float) -> float:
    if not isinstance(error, int | float | np.floating) or not 0 < error < 1:
        raise InvalidInputError(f"error must be a rate above 0 and below 1, not {error!r}", field="error")
    return error


def _at_least_once(chance: float, tries: int) -> float:
    """1 − (1 − chance)^tries, without losing a small chance to rounding."""
    return -math.expm1(tries * math.log1p(-chance)) if chance < 1 else float(tries > 0)
