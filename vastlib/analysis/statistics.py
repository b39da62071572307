"""Statistics over seeds. Every interval is a percentile bootstrap with a fixed random seed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

RESAMPLE_COUNT = 10_000


class Estimate(NamedTuple):
    """A statistic and the ends of its confidence interval: three scalars, or three arrays of one shape."""

    value: Any
    low: Any
    high: Any


def estimate_statistic(
    statistic: Callable[..., Any], *samples: ArrayLike, confidence: float = 0.95, resample_count: int = RESAMPLE_COUNT
) -> Estimate:
    """Return a statistic with its bootstrap interval, whose ends are NaN if a sample has fewer than two seeds.

    Args:
        statistic: A function of the samples that reduces their last axis.
        samples: Each of shape (..., seeds). They are resampled independently, and may differ in their seed counts.
        confidence: The interval's confidence level.
        resample_count: The number of bootstrap resamples.
    """
    arrays = [np.asarray(sample, float) for sample in samples]
    seed_count = min(array.shape[-1] for array in arrays)
    value = statistic(*arrays) if seed_count else np.nan
    if seed_count < 2 or np.isnan(value).all():
        return Estimate(value, value * np.nan, value * np.nan)
    from scipy.stats import bootstrap  # deferred: the import takes a second, and a single run's curve does not need it

    result = bootstrap(
        arrays,
        lambda *resamples, axis: statistic(*resamples),
        axis=-1,
        n_resamples=resample_count,
        confidence_level=confidence,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return Estimate(value, *result.confidence_interval)


def estimate_effect(effect: Callable[..., Any], *samples: ArrayLike, **options: Any) -> Estimate:
    """Return `effect(mean of sample 0, mean of sample 1, ...)` with its interval. See `estimate_statistic`."""
    return estimate_statistic(lambda *arrays: effect(*(array.mean(axis=-1) for array in arrays)), *samples, **options)


def estimate_mean(sample: ArrayLike, **options: Any) -> Estimate:
    """Return the mean of `sample`, of shape (..., seeds), with its interval. See `estimate_statistic`."""
    return estimate_effect(np.positive, sample, **options)


def compute_interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Return the mean of the middle half of `scores`, of shape (..., seeds) (Agarwal et al., 2021)."""
    from scipy.stats import trim_mean

    return trim_mean(scores, 0.25, axis=-1)


def bin_epochs(series: np.ndarray, bin_count: int = 100) -> tuple[np.ndarray, np.ndarray]:
    """Average `series`, of shape (seeds, epochs), into at most `bin_count` bins of consecutive epochs.

    Returns each bin's last epoch, of shape (bins,), and the means, of shape (seeds, bins).
    """
    epoch_count = series.shape[1]
    edges = np.linspace(0, epoch_count, min(bin_count, epoch_count) + 1).round().astype(int)
    return edges[1:], np.add.reduceat(series.astype(float), edges[:-1], axis=1) / np.diff(edges)
