"""Whether our curves match the published ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vastbook.experiments.evidence import MIN_SEEDS, Evidence
from vastbook.experiments.published import PAPER_SEED_COUNT, load_published_curve
from vastlib.analysis.statistics import Estimate, estimate_mean
from vastlib.storage.run import Run
from vastlib.sweeps.paper import Instance, Method, list_curves

TRAINING_FRACTIONS = {"A quarter": 1 / 4, "Half": 1 / 2, "The end": 1.0}  # where the curves are compared
DIGITIZATION_ERROR = 0.02  # of curves read from a PDF: they show −0.01 for scores that cannot be negative
GAP_THRESHOLD = 3.0  # in standard errors. Of all points together, fewer than one should exceed it at random


@dataclass(eq=False)
class PointComparison:
    """Our `scores`, one per seed, beside the `published` mean at the same point of training."""

    scores: np.ndarray
    published: Estimate

    @cached_property
    def estimate(self) -> Estimate:
        """Our mean, with its 95% interval."""
        return estimate_mean(self.scores)

    @property
    def agrees(self) -> bool:
        """Whether the two intervals overlap."""
        low, high = self.published.low - DIGITIZATION_ERROR, self.published.high + DIGITIZATION_ERROR
        return bool(self.estimate.low <= high and low <= self.estimate.high)

    @property
    def gap(self) -> float:
        """Our mean minus the published one, in standard errors.

        A few seeds may all miss a rare outcome, and then seem to agree closely. So both means take the larger of the
        two standard deviations between runs, the published one being that which its interval implies.
        """
        mean, low, high = self.published
        published_deviation = max(high - low, DIGITIZATION_ERROR) / (2 * 1.96) * math.sqrt(PAPER_SEED_COUNT)
        deviation = max(self.scores.std(ddof=1), published_deviation)
        return float((self.scores.mean() - mean) / deviation / math.sqrt(1 / len(self.scores) + 1 / PAPER_SEED_COUNT))


class CurveComparison(NamedTuple):
    """One curve's comparisons at each of `TRAINING_FRACTIONS`."""

    instance: Instance
    method: Method
    seed_count: int
    points: list[PointComparison]

    @property
    def agrees(self) -> bool | None:
        """Whether every point agrees, or None on too few seeds."""
        return all(point.agrees for point in self.points) if self.seed_count >= MIN_SEEDS else None

    @property
    def gap(self) -> float:
        """The points' gap of the largest magnitude, or NaN on too few seeds."""
        return max((point.gap for point in self.points), key=abs) if self.seed_count >= MIN_SEEDS else math.nan


def _compute_window_mean(series: np.ndarray, fraction: float) -> float:
    """Return the mean over the 5% of training that end at `fraction` of it."""
    return float(series[: math.ceil(fraction * len(series))][-math.ceil(len(series) / 20) :].mean())


def compare_curve(instance: Instance, method: Method, runs: Sequence[Run]) -> CurveComparison:
    """Return the comparison of `runs` with the published curve of `method` on `instance`."""
    curve, points = load_published_curve(instance, method), []
    assert curve is not None
    for fraction in TRAINING_FRACTIONS.values():
        published = (_compute_window_mean(curve[name].to_numpy(), fraction) for name in ("mean", "ci_low", "ci_high"))
        scores = np.array([_compute_window_mean(run.scores, fraction) for run in runs])
        points.append(PointComparison(scores, Estimate(*published)))
    return CurveComparison(instance, method, len(runs), points)


def compare_all_curves(evidence: Evidence) -> list[CurveComparison]:
    """Return the comparison of each published curve with its runs in `evidence`."""
    curves = [curve for curve in list_curves() if load_published_curve(*curve) is not None]
    return [compare_curve(*curve, evidence.load_runs(*curve)) for curve in curves]
