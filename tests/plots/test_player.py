import numpy as np
import pytest
from scipy.spatial.distance import pdist

from vastlib.plots.episode import Episode
from vastlib.plots.player import plot_subteams, separate_markers


@pytest.mark.parametrize("cell", [(0, 0), (9, 9)])
def test_markers_on_one_cell_do_not_overlap(cell):
    positions = separate_markers(np.array([cell] * 80 + [(1, 1)]), 18, 18)
    assert pdist(positions).min() > 0.32 and positions.min() > -0.5 and abs(positions[:80] - cell).max() < 3.1
    assert positions[-1].tolist() == [1, 1]


def test_bars_sum_the_living_members_of_each_subteam():
    positions, alive = np.array([[(0, 0), (1, 0), (2, 0), (2, 2)]]), np.array([[True, True, True, False]])
    zeros, values, subteams = np.zeros((1, 4), int), np.array([[1.0, 2, 4, 8]]), {"fixed": np.array([[0, 2, 0, 2]])}
    episode = Episode(np.ones((3, 3), int), positions, alive, zeros, zeros, values, subteams, 3, 0)
    view = plot_subteams({"end": episode}, {"Left": "fixed"})
    _, _, agents, sizes, sums = view.render_static_figure(view.get_initial_state()).data
    assert (agents.x, sizes.y, sums.y) == ((0, 1, 2), (2, 0, 1), (5, 0, 2))
