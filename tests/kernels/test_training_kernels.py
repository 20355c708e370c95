import numpy as np
import pytest

from annserve.index.engine.coder import encode
from annserve.kernels import train
from annserve.kernels.layout import CLIQUE, LANES
from tests.kernels.twins import cliques_of


@pytest.mark.parametrize("span", [1, 3, 4])
def test_each_subspace_gets_its_nearest_codeword(span):
    rng = np.random.default_rng(span)
    codebook, directions = (
        rng.normal(size=(8, span, 16)).astype("f4"),
        rng.normal(size=(50, 8 * span)).astype("f4"),
    )
    symbols, decoded = encode(codebook, directions)
    assert (symbols == ((directions.reshape(50, 8, span, 1) - codebook) ** 2).sum(2).argmin(2)).all()
    assert (decoded == codebook[np.arange(8), :, symbols].reshape(50, -1)).all()


@pytest.mark.parametrize("seed", range(5))
def test_rows_take_the_cheapest_part_with_room(seed):
    rng = np.random.default_rng(seed)
    costs = (rng.random((5 * LANES, 5)) + np.arange(5)).astype("f4")  # all want the first
    regrets, parts, order = np.empty(len(costs), "f4"), np.empty(len(costs), int), rng.permutation(len(costs))
    train.find_regrets(costs, regrets)
    train.fill_parts(costs, order, parts, np.zeros(5, int))
    assert (regrets == np.diff(np.sort(costs))[:, 0]).all()
    sizes = np.zeros(5)
    for row in order:
        assert parts[row] == np.where(sizes < LANES, costs[row], np.inf).argmin()
        sizes[parts[row]] += 1


def test_groups_sum_their_weighted_rows():
    rng = np.random.default_rng(0)
    values, weights, groups = rng.random((99, 7), "f4"), rng.random(99, "f4"), rng.integers(4, size=99)
    sums, expected = np.zeros((2, 4, 7), "f4")
    train.add_to_groups(values, groups, weights, sums)
    np.add.at(expected, groups, values * weights[:, None])
    assert (sums == expected).all()


@pytest.mark.parametrize("seed", range(3))
def test_a_clique_holds_the_parts_of_near_rows_in_both_directions(seed):
    rng, rows = np.random.default_rng(seed), 200
    parts = rng.choice(rng.integers(2**24, size=60), rows).astype(np.uint32)  # past 16 bits
    neighbours, ignored = rng.integers(rows, size=(12, rows), dtype=np.uint32), rng.random(rows) < 0.1
    records = np.full((rows, 128), 7, np.uint8)
    train.learn_cliques(records.ravel(), parts, neighbours, ignored, np.zeros(rows, np.uint8))

    expected = [[] for _ in range(rows)]
    for others in neighbours:
        for row, other in enumerate(others):
            for owner, friend in ((row, other), (other, row)):
                known = parts[friend] in (parts[owner], *expected[owner])
                if not (known or ignored[owner] or ignored[friend]):
                    expected[owner].append(parts[friend])
    padded = [(clique + [parts[row]] * CLIQUE)[:CLIQUE] for row, clique in enumerate(expected)]
    assert cliques_of(records).tolist() == padded
    assert (records[:, 48:] == 7).all()
