"""Scalar metrics of one run."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from vastlib.storage.run import Run
from vastlib.sweeps.paper import Instance

SEGMENT_COUNT = 20
Metric = Callable[[Run], float]


def get_margin(instance: Instance) -> float:
    """Return the smallest score difference that counts: one order in Warehouse, elsewhere 5% of the score's range."""
    return {"warehouse": 1.0, "battle": 0.05 * 2 * instance.n, "squeeze": 0.05 * 423}[instance.domain]


def _compute_segment_means(series: np.ndarray | None) -> np.ndarray:
    assert series is not None
    return np.array([segment.mean() for segment in np.array_split(series, min(SEGMENT_COUNT, len(series)))])


def get_final_score(run: Run) -> float:
    """Return the mean score over the last 5% of training."""
    return run.final_score


def compute_score_per_agent(run: Run) -> float:
    """Return the final score divided by N."""
    return run.final_score / run.config.n


def compute_early_score(run: Run) -> float:
    """Return the mean score over the first quarter of training."""
    return float(np.array_split(run.scores, 4)[0].mean())


def compute_score_gain(run: Run) -> float:
    """Return the final score minus the first epoch's."""
    return run.final_score - float(run.scores[0])


def compute_max_drawdown(run: Run) -> float:
    """Return the largest drop of a segment's mean score below that of an earlier segment."""
    means = _compute_segment_means(run.scores)
    return float((np.maximum.accumulate(means) - means).max())


def compute_initial_diversity(run: Run) -> float:
    """Return the mean division diversity of the first segment."""
    return float(_compute_segment_means(run.diversity)[0])


def compute_final_diversity(run: Run) -> float:
    """Return the mean division diversity of the last segment."""
    return float(_compute_segment_means(run.diversity)[-1])


def compute_critic_error(run: Run) -> float:
    """Return the critic's mean error over the last quarter of training, or NaN unless the learner is PPO."""
    return math.nan if run.errors is None else float(run.errors[-math.ceil(len(run.errors) / 4) :].mean())


def compute_epoch_milliseconds(run: Run) -> float:
    """Return the mean CPU time of an epoch."""
    return 1000 * run.cpu_seconds / run.config.epochs


def has_started_learning(run: Run) -> bool:
    """Return whether some segment's mean score exceeds the first epoch's by the margin."""
    margin = get_margin(Instance(run.config.domain, run.config.n))
    return bool(_compute_segment_means(run.scores).max() - run.scores[0] > margin)


def has_collapsed(run: Run) -> bool:
    """Return whether the run starts to learn, and ends with less than half of its best segment's gain."""
    gains = _compute_segment_means(run.scores) - run.scores[0]
    return has_started_learning(run) and bool(gains[-1] < gains.max() / 2)


def compute_metric_per_run(runs: Sequence[Run], metric: Metric = get_final_score) -> np.ndarray:
    """Return `metric` of each run, by default its final score, of shape (runs,)."""
    return np.array([metric(run) for run in runs])
