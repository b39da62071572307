"""Comparisons of methods by their scores over seeds."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

Key = TypeVar("Key")


def select_best_method(scores: Mapping[Key, Any]) -> Key:
    """Return the key whose scores, one per seed, have the highest mean. A tie goes to the first."""
    return max(scores, key=lambda method: np.mean(scores[method]))


def compute_lead(mean: Any, *baseline_means: Any) -> Any:
    """Return `mean` minus the largest of `baseline_means`, elementwise.

    As the `effect` of `estimate_effect`, it selects the best baseline in each resample, which widens the interval.
    """
    return mean - np.max(baseline_means, axis=0)


def compute_improvement_probability(scores: np.ndarray, baseline_scores: np.ndarray) -> np.ndarray:
    """Return the probability that a run beats a baseline's run, counting a tie as ½ (Agarwal et al., 2021).

    Both arguments have the shape (..., seeds), and may differ in their seed counts.
    """
    return np.sign(scores[..., :, None] - baseline_scores[..., None, :]).mean(axis=(-2, -1)) / 2 + 0.5
