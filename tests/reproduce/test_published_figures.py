"""Every figure to meet, on seeds other than the command's default."""

import numpy as np
import pytest

from annserve.reproduce import published
from annserve.reproduce.figures import Figure, verdicts


@pytest.mark.parametrize("seed", [1, 2])
def test_the_reference_figures_are_met(seed):
    figures = published.from_the_reference(np.random.default_rng(seed))
    assert len(figures) == 17
    assert [figure for figure in figures if not figure.agrees] == []


def test_the_talks_figures_are_met_but_for_the_one_that_joins_two_operating_points():
    figures = published.from_the_talks(np.random.default_rng(1))
    assert [figure.name for figure in figures if not figure.agrees] == ["False accepts at 137% efficiency"]


def test_a_missed_figure_is_called_one():
    table = verdicts([Figure("near", 10, 1, 10.9), Figure("far", 10, 1, 8.9)], "Published", "")
    assert [row[-1] for row in table.rows] == ["agrees", "differs"]
