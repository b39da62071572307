"""The paper's 15 claims. Each function's docstring states one, and it returns the tests that `evidence.py` decides."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from vastbook.experiments import battles, metrics, theorem
from vastbook.experiments.evidence import EffectTest, Evidence, compute_lead_growth, get_min_seeds_to_fail
from vastbook.experiments.measurements import measure_seeds
from vastbook.experiments.metrics import compute_early_score, compute_max_drawdown, get_margin
from vastbook.experiments.published import HEADLINE_INSTANCES
from vastbook.experiments.search import SEARCH_INSTANCES, SEARCH_METHODS
from vastlib.sweeps.paper import (
    BASELINES,
    IL,
    LARGE_INSTANCES,
    MEDIUM_INSTANCES,
    OPERATOR_METHODS,
    QMIX,
    QTRAN,
    RULE_METHODS,
    SMALL_INSTANCES,
    VAST_HALF,
    VAST_QUARTER,
    Instance,
    make_vast_method,
)

WAREHOUSE_4, BATTLE_20, SQUEEZE_200 = SMALL_INSTANCES
WAREHOUSE_8, BATTLE_40, SQUEEZE_400 = MEDIUM_INSTANCES
WAREHOUSE_16, BATTLE_80, SQUEEZE_800 = LARGE_INSTANCES
VAST_METHODS = (VAST_QUARTER, VAST_HALF)
RANDOM, FIXED, SPATIAL = RULE_METHODS


def check_operators(evidence: Evidence) -> list[EffectTest]:
    """Every Ψ learns steadily. QTRAN is best in Warehouse[4] and Battle[20]; all are level in GaussianSqueeze[200]."""
    curves = [(instance, method, get_margin(instance)) for instance in SMALL_INSTANCES for method in OPERATOR_METHODS]
    return [
        *(evidence.expect_in_range(i, m, metrics.compute_score_gain, margin, math.inf) for i, m, margin in curves),
        *(evidence.expect_in_range(i, m, compute_max_drawdown, -math.inf, 2 * margin) for i, m, margin in curves),
        *(evidence.expect_lead_over_best(i, VAST_HALF, OPERATOR_METHODS[:-1]) for i in (WAREHOUSE_4, BATTLE_20)),
        *(evidence.expect_tie(SQUEEZE_200, *pair) for pair in itertools.combinations(OPERATOR_METHODS, 2)),
    ]


def check_il_instability(evidence: Evidence) -> list[EffectTest]:
    """On the small instances, flat IL is unstable where VAST(IL) is not."""
    vast_il = make_vast_method(1 / 2, "il")
    return [evidence.expect_lead(instance, IL, vast_il, compute_max_drawdown) for instance in SMALL_INSTANCES]


def check_small_warehouses(evidence: Evidence) -> list[EffectTest]:
    """QTRAN learns faster than VAST(½) in Warehouse[4]. In Warehouse[8], the order is VAST(½), QTRAN, VAST(¼)."""
    return [
        evidence.expect_lead(WAREHOUSE_4, QTRAN, VAST_HALF, compute_early_score),
        evidence.expect_lead_over_best(WAREHOUSE_8, VAST_HALF, (VAST_QUARTER, *BASELINES)),
        evidence.expect_lead(WAREHOUSE_8, QTRAN, VAST_QUARTER),
        evidence.expect_lead_over_best(WAREHOUSE_8, VAST_QUARTER, (QMIX, IL)),
    ]


def check_small_battles(evidence: Evidence) -> list[EffectTest]:
    """In Battle[20] and Battle[40], both VASTs are slightly ahead of QMIX and QTRAN."""
    curves = itertools.product((BATTLE_20, BATTLE_40), VAST_METHODS)
    return [evidence.expect_lead_over_best(instance, method, (QMIX, QTRAN)) for instance, method in curves]


def check_small_squeeze(evidence: Evidence) -> list[EffectTest]:
    """In GaussianSqueeze[200], all but IL are level."""
    methods = (*VAST_METHODS, QMIX, QTRAN)
    return [
        *(evidence.expect_tie(SQUEEZE_200, *pair) for pair in itertools.combinations(methods, 2)),
        *(evidence.expect_lead(SQUEEZE_200, method, IL).with_range(get_margin(SQUEEZE_200)) for method in methods),
    ]


def check_headline(evidence: Evidence) -> list[EffectTest]:
    """On the large instances and GaussianSqueeze[400], both VASTs clearly beat every baseline."""
    return [
        evidence.expect_lead_over_best(instance, method, BASELINES).with_range(get_margin(instance))
        for instance in HEADLINE_INSTANCES
        for method in VAST_METHODS
    ]


def check_subteam_ratios(evidence: Evidence) -> list[EffectTest]:
    """η = ½ mostly starts faster, and mostly ends ahead; ¼ overtakes it in Warehouse[16] and GaussianSqueeze[800]."""

    def expect_majority(description: str, instances: list[Instance], metric: metrics.Metric) -> EffectTest:
        methods = (VAST_HALF, VAST_QUARTER)
        samples = tuple(evidence.load_sample(instance, method, metric) for instance in instances for method in methods)
        return EffectTest(description, lambda *means: np.greater(means[0::2], means[1::2]).mean(axis=0), samples, 0.5)

    instances = SMALL_INSTANCES + MEDIUM_INSTANCES + LARGE_INSTANCES
    return [
        expect_majority("share of instances, early score: ½ over ¼", instances, compute_early_score),
        expect_majority("share of the medium ones, final score: ½ over ¼", MEDIUM_INSTANCES, metrics.get_final_score),
        evidence.expect_lead(BATTLE_80, VAST_HALF, VAST_QUARTER),
        *(evidence.expect_lead(instance, VAST_QUARTER, VAST_HALF) for instance in (WAREHOUSE_16, SQUEEZE_800)),
    ]


def check_strategies(evidence: Evidence) -> list[EffectTest]:
    """MetaGrad is the best X. Every X beats the best baseline, but for Random and Spatial in Battle[80]."""
    rules = {WAREHOUSE_16: RULE_METHODS, BATTLE_80: RULE_METHODS, SQUEEZE_800: (RANDOM, FIXED)}
    margin = get_margin(BATTLE_80)
    return [
        *(evidence.expect_lead_over_best(instance, VAST_QUARTER, methods) for instance, methods in rules.items()),
        evidence.expect_lead(BATTLE_80, VAST_QUARTER, FIXED).with_range(-2 * margin, 2 * margin),
        *(
            evidence.expect_lead_over_best(BATTLE_80, method, BASELINES).with_range(-margin, margin)
            for method in (RANDOM, SPATIAL)
        ),
        *(
            evidence.expect_lead_over_best(instance, method, BASELINES)
            for instance in (WAREHOUSE_16, SQUEEZE_800)
            for method in (VAST_QUARTER, *rules[instance])
        ),
    ]


def check_diversity(evidence: Evidence) -> list[EffectTest]:
    """Diversity settles near 1, 10 or 17, and 3 (within a factor of 1.5). On the grids, η = ½ starts higher."""
    published_levels = {WAREHOUSE_16: (1, 1), BATTLE_80: (10, 17), SQUEEZE_800: (3, 3)}
    return [
        *(
            evidence.expect_in_range(instance, method, metrics.compute_final_diversity, level / 1.5, level * 1.5)
            for instance, levels in published_levels.items()
            for method, level in zip(VAST_METHODS, levels)
        ),
        *(
            evidence.expect_lead(instance, VAST_HALF, VAST_QUARTER, metrics.compute_initial_diversity)
            for instance in (WAREHOUSE_16, BATTLE_80)
        ),
    ]


def check_subteam_meaning(evidence: Evidence) -> list[EffectTest]:
    """MetaGrad uses few of its sub-teams, and they follow the distance to the enemy; Spatial's do not."""
    summaries = measure_seeds(evidence.load_runs(BATTLE_80, VAST_QUARTER), battles.BATTLE_SUMMARY)
    used_count, metagrad, spatial = (
        np.array([summary[key].mean() for summary in summaries]) for key in ("in_use", "metagrad", "spatial")
    )
    return [
        EffectTest("MetaGrad's sub-teams in use, of 20", np.positive, (used_count,), 0, 5),
        EffectTest("share of the distance's variance that MetaGrad explains", np.positive, (metagrad,), 0.1),
        EffectTest("share of the distance's variance: MetaGrad over Spatial", np.positive, (metagrad - spatial,)),
    ]


def check_tactics(evidence: Evidence) -> list[EffectTest]:
    """Most Battle[80] policies gather and defend; some split."""
    summaries = measure_seeds(evidence.load_runs(BATTLE_80, VAST_QUARTER), battles.BATTLE_SUMMARY)
    defending, splitting = (
        np.array([battles.match_tactic(summary, tactic).mean() > 0.5 for summary in summaries], float)
        for tactic in battles.TACTICS
    )
    return [
        EffectTest("share of policies that mostly defend", np.positive, (defending,), 0.5),
        # A few seeds cannot rule out a rare tactic, so below 30 policies this test can hold but not fail.
        EffectTest("share of policies that mostly split", np.positive, (splitting,), min_seeds_to_fail=30),
    ]


def check_theorem_1(evidence: Evidence) -> list[EffectTest]:
    """If Ψ satisfies IGM over sub-teams, VAST does over agents, for any assignment."""
    regrets = {operator: theorem.compute_regrets(operator).amax(1).numpy() for operator in ("vdn", "qmix")}
    return [
        EffectTest(f"the greedy action's regret: {operator}", np.positive, (worst_regrets,), -1e-5, 1e-5)
        for operator, worst_regrets in regrets.items()
    ]


def check_run_time(evidence: Evidence) -> list[EffectTest]:
    """Time grows with η in the larger Battles and in GaussianSqueeze, doubles with Spatial, and else barely changes."""
    growing = (BATTLE_40, BATTLE_80, SQUEEZE_200, SQUEEZE_400, SQUEEZE_800)
    unchanged = [
        *itertools.product(LARGE_INSTANCES, (RANDOM, FIXED), [VAST_QUARTER]),
        *itertools.product(SMALL_INSTANCES, OPERATOR_METHODS[:-1], [VAST_HALF]),
    ]
    return [
        *(evidence.expect_slower(instance, VAST_HALF, VAST_QUARTER) for instance in growing),
        *(evidence.expect_slower(i, SPATIAL, VAST_QUARTER).with_range(1.5, 3) for i in (WAREHOUSE_16, BATTLE_80)),
        *(evidence.expect_slower(*comparison).with_range(0.8, 1.25) for comparison in unchanged),
    ]


def check_hyperparameters(evidence: Evidence) -> list[EffectTest]:
    """Clipping at 1 beats no clipping; any γ ≥ 0.95 will do; a longer history does not help."""

    def compute_pooled_lead(*means: np.ndarray) -> np.ndarray:
        return np.mean(means[: len(SEARCH_METHODS)], axis=0) - np.mean(means[len(SEARCH_METHODS) :], axis=0)

    def expect_pooled_lead(instance: Instance, a: dict, b: dict, low: float, high: float) -> EffectTest:
        samples = tuple(evidence.load_sample(instance, m, **change) for change in (a, b) for m in SEARCH_METHODS)
        labels = ("".join(f"{name} = {value:g}" for name, value in change.items()) or "defaults" for change in (a, b))
        description = f"{instance}, mean of VAST, QMIX and QTRAN: {' over '.join(labels)}"
        return EffectTest(description, compute_pooled_lead, samples, low, high)

    margins = [(instance, get_margin(instance)) for instance in SEARCH_INSTANCES]
    return [
        *(expect_pooled_lead(instance, {}, {"clip": math.inf}, 0, math.inf) for instance in SEARCH_INSTANCES),
        *(expect_pooled_lead(i, {"gamma": 0.99}, {"gamma": 0.95}, -margin, margin) for i, margin in margins),
        *(expect_pooled_lead(i, {"history": h}, {}, -math.inf, margin) for i, margin in margins for h in (5, 10)),
    ]


def check_bottleneck(evidence: Evidence) -> list[EffectTest]:
    """A flat Ψ becomes a bottleneck as N grows, QTRAN most of all."""
    tests = []
    for small, large in zip(SMALL_INSTANCES, LARGE_INSTANCES):
        for a, b in ((VAST_QUARTER, QTRAN), (VAST_QUARTER, QMIX), (QMIX, QTRAN)):
            samples = tuple(
                evidence.load_sample(i, method) / get_margin(i) for i in (large, small) for method in (a, b)
            )
            description = f"the lead of {a} over {b}, in margins: {large} over {small}"
            min_seeds = get_min_seeds_to_fail(large)
            tests.append(EffectTest(description, compute_lead_growth, samples, min_seeds_to_fail=min_seeds))
    return tests


CLAIMS: dict[int, Callable[[Evidence], list[EffectTest]]] = {
    1: check_operators,
    2: check_il_instability,
    3: check_small_warehouses,
    4: check_small_battles,
    5: check_small_squeeze,
    6: check_headline,
    7: check_subteam_ratios,
    8: check_strategies,
    9: check_diversity,
    10: check_subteam_meaning,
    11: check_tactics,
    12: check_theorem_1,
    13: check_run_time,
    14: check_hyperparameters,
    15: check_bottleneck,
}
