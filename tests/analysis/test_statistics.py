import numpy as np
import pytest

from vastlib.analysis.statistics import bin_epochs, compute_interquartile_mean, estimate_effect, estimate_mean


def test_bin_epochs():
    epochs, means = bin_epochs(np.array([[1, 3, 5, 7, 9, 11]]), bin_count=3)
    assert (epochs.tolist(), means.tolist()) == ([2, 4, 6], [[2, 6, 10]])


@pytest.mark.parametrize(("confidence", "z"), [(0.95, 1.96), (0.99, 2.576)])
def test_interval_of_mean_matches_normal_approximation(confidence, z):
    sample = np.random.default_rng(0).normal(size=(2, 100)) * [[1], [5]]
    mean, low, high = estimate_mean(sample, confidence=confidence)
    assert np.array([mean - low, high - mean]) == pytest.approx(np.tile(z * sample.std(1) / 10, (2, 1)), rel=0.07)


def test_samples_of_different_sizes_are_resampled_independently():
    a, b = np.tile([0, 2], 50), np.tile([0, 2], 25)  # both have a standard deviation of 1
    half_width = 1.96 * (1 / 100 + 1 / 50) ** 0.5
    assert estimate_effect(np.subtract, a, b) == pytest.approx((0, -half_width, half_width), abs=0.025)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("sample", "value"), [([4], 4), ([], np.nan), ([1, np.nan], np.nan)])
def test_no_interval_without_two_valid_seeds(sample, value):
    np.testing.assert_equal(tuple(estimate_mean(sample)), (value, np.nan, np.nan))


def test_interquartile_mean_ignores_outliers():
    assert compute_interquartile_mean(np.array([-80, 1, 2, 3, 4, 5, 6, 900])) == 3.5
