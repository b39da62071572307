import numpy as np
import pytest

from vastlib.analysis.comparison import compute_improvement_probability, compute_lead, select_best_method
from vastlib.analysis.statistics import estimate_effect, estimate_statistic


def test_best_method_has_the_highest_mean():
    assert select_best_method({"best seed": [9, -9], "best mean": [1], "best sum": [0.6, 0.6]}) == "best mean"


def test_lead_selects_the_best_baseline_in_each_resample():
    # The second baseline's mean is 0, 2 or 4 in a resample, so the best mean is 3 or 4.
    assert estimate_effect(compute_lead, [5, 5], [3, 3], [0, 4]) == (2, 1, 2)


def test_improvement_probability_counts_a_tie_as_half():
    assert compute_improvement_probability(np.array([1, 2]), np.array([0, 2, 3])) == pytest.approx(2.5 / 6)
    assert estimate_statistic(compute_improvement_probability, [5, 6], [1, 2]) == (1, 1, 1)
