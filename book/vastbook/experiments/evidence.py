"""How stored runs decide a claim.

A claim is a list of tests, and a test names the range in which an effect must lie. It holds if the effect's 95%
bootstrap interval lies inside that range. It fails if the interval lies outside; since one failed test fails the
claim, that interval is widened to 1 − 0.05 / m for m tests. Otherwise, or on too few seeds, it is undecided.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from vastbook.experiments import benchmark_report, metrics
from vastbook.experiments.metrics import Metric, compute_metric_per_run, get_final_score, get_margin
from vastbook.experiments.published import PAPER_SEED_COUNT
from vastlib.analysis.comparison import compute_lead
from vastlib.analysis.statistics import Estimate, estimate_effect
from vastlib.storage.run import Run
from vastlib.storage.store import Store
from vastlib.sweeps.paper import Instance, Method

HOLDS, FAILS, UNDECIDED = "holds", "fails", "undecided"
MIN_SEEDS = 5
METRIC_LABELS: dict[Metric, str] = {
    get_final_score: "final score",
    metrics.compute_early_score: "early score",
    metrics.compute_score_gain: "gain",
    metrics.compute_max_drawdown: "drawdown",
    metrics.compute_initial_diversity: "initial diversity",
    metrics.compute_final_diversity: "final diversity",
}


@dataclass(frozen=True, eq=False)
class EffectTest:
    """The hypothesis that `effect`, a function of the samples' means, lies in the open range (`low`, `high`)."""

    description: str
    effect: Callable[..., Any]
    samples: tuple[np.ndarray, ...]  # each of shape (seeds,)
    low: float = 0.0
    high: float = math.inf
    min_seeds_to_fail: int = MIN_SEEDS
    instance: Instance | None = None

    def with_range(self, low: float, high: float = math.inf) -> Self:
        """Return the same test with another range."""
        return replace(self, low=low, high=high)

    @property
    def seed_count(self) -> int:
        return min(map(len, self.samples))

    @cached_property
    def estimate(self) -> Estimate:
        """The effect, with its 95% interval."""
        return estimate_effect(self.effect, *self.samples)

    def decide_outcome(self, test_count: int = 1) -> str:
        """Return HOLDS, FAILS or UNDECIDED, as one of a claim's `test_count` tests."""
        if self.seed_count < MIN_SEEDS:
            return UNDECIDED
        if self.low < self.estimate.low and self.estimate.high < self.high:
            return HOLDS
        if self.seed_count < self.min_seeds_to_fail or not self._is_outside(self.estimate):
            return UNDECIDED
        widened = estimate_effect(self.effect, *self.samples, confidence=1 - 0.05 / test_count)
        return FAILS if self._is_outside(widened) else UNDECIDED

    def _is_outside(self, estimate: Estimate) -> bool:
        return estimate.high <= self.low or estimate.low >= self.high


def decide_claim(tests: Sequence[EffectTest]) -> str:
    """Return FAILS if any of `tests` fails, HOLDS if all hold, and otherwise UNDECIDED."""
    outcomes = {test.decide_outcome(len(tests)) for test in tests}
    return FAILS if FAILS in outcomes else UNDECIDED if UNDECIDED in outcomes else HOLDS


def find_weakest_test(tests: Sequence[EffectTest]) -> EffectTest | None:
    """Return the test with enough seeds that supports the claim least, in widths of its interval, if there is one."""

    def compute_support(test: EffectTest) -> tuple[int, float]:
        value, low, high = test.estimate
        distance_inside = min(value - test.low, test.high - value) / max(high - low, 1e-12)
        return (FAILS, UNDECIDED, HOLDS).index(test.decide_outcome(len(tests))), distance_inside

    return min((test for test in tests if test.seed_count >= MIN_SEEDS), key=compute_support, default=None)


def get_min_seeds_to_fail(instance: Instance) -> int:
    """Return the seeds that a test on scores needs to fail. Where few runs learn, a few zeros look precise."""
    return PAPER_SEED_COUNT if instance.domain == "squeeze" and instance.n >= 400 else MIN_SEEDS


def compute_lead_growth(a_large: Any, b_large: Any, a_small: Any, b_small: Any) -> Any:
    """Return the lead of method a over method b on a large instance, minus that on a small one."""
    return (a_large - b_large) - (a_small - b_small)


class Evidence:
    """The runs in `store` of one `variant` and further `settings`, and the kinds of test on them."""

    def __init__(self, store: Store, variant: str, **settings: Any) -> None:
        self.store, self.settings = store, {"variant": variant} | settings
        self._load_seeds = cache(store.seeds)  # many tests read the same runs

    def load_runs(self, instance: Instance, method: Method, **settings: Any) -> list[Run]:
        """Return the stored seeds of `method` on `instance`."""
        return self._load_seeds(method.build_config(instance, **self.settings, **settings))

    def load_sample(
        self, instance: Instance, method: Method, metric: Metric = get_final_score, **settings: Any
    ) -> np.ndarray:
        """Return `metric` of each stored seed."""
        return compute_metric_per_run(self.load_runs(instance, method, **settings), metric)

    def expect_lead(self, instance: Instance, a: Method, b: Method, metric: Metric = get_final_score) -> EffectTest:
        """Return the test that `a` has a higher mean `metric` than `b`."""
        samples = self.load_sample(instance, a, metric), self.load_sample(instance, b, metric)
        is_score = metric in (get_final_score, metrics.compute_early_score)
        min_seeds = get_min_seeds_to_fail(instance) if is_score else MIN_SEEDS
        description = f"{instance}, {METRIC_LABELS[metric]}: {a} over {b}"
        return EffectTest(description, np.subtract, samples, min_seeds_to_fail=min_seeds)

    def expect_tie(self, instance: Instance, a: Method, b: Method) -> EffectTest:
        """Return the test that the final scores of `a` and `b` differ by less than the margin."""
        return self.expect_lead(instance, a, b).with_range(-get_margin(instance), get_margin(instance))

    def expect_lead_over_best(self, instance: Instance, method: Method, others: Sequence[Method]) -> EffectTest:
        """Return the test that `method` has a higher final score than the best of `others`."""
        samples = tuple(self.load_sample(instance, compared) for compared in (method, *others))
        description = f"{instance}, final score: {method} over the best of {', '.join(map(str, others))}"
        min_seeds = get_min_seeds_to_fail(instance)
        return EffectTest(description, compute_lead, samples, min_seeds_to_fail=min_seeds, instance=instance)

    def expect_in_range(
        self, instance: Instance, method: Method, metric: Metric, low: float, high: float
    ) -> EffectTest:
        """Return the test that the mean `metric` of `method` lies between `low` and `high`."""
        samples = (self.load_sample(instance, method, metric),)
        return EffectTest(f"{instance}, {METRIC_LABELS[metric]}: {method}", np.positive, samples, low, high)

    def expect_slower(self, instance: Instance, a: Method, b: Method) -> EffectTest:
        """Return the test that the time of `a` over that of `b` exceeds 1, seed by seed.

        The times are the benchmark's, because the stored runs come from different machines.
        """
        a_times, b_times = (self._epoch_times.get((*instance, str(method)), np.empty(0)) for method in (a, b))
        return EffectTest(f"{instance}, time: {a} over {b}", np.positive, (a_times / b_times,), low=1)

    @cached_property
    def _epoch_times(self) -> dict[Any, np.ndarray]:
        if (rows := benchmark_report.load_latest_rows(self.store, "claim")).empty:
            return {}
        rows = rows[rows.variant == self.settings["variant"]]
        return {key: times.to_numpy() for key, times in rows.groupby(["domain", "n", "method"]).ms}
