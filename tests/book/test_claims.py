"""How runs decide the claims, and whether curves agree with the published ones."""

import re

import numpy as np
import pandas as pd
import pytest
from book_helpers import make_synthetic_run, store_synthetic_run

from vastbook import Parameters
from vastbook.experiments.agreement import PointComparison, compare_all_curves
from vastbook.experiments.campaign import build_ablation_config
from vastbook.experiments.claims import BATTLE_80, CLAIMS, WAREHOUSE_16
from vastbook.experiments.evidence import EffectTest, Evidence, decide_claim, find_weakest_test
from vastbook.experiments.metrics import has_collapsed, has_started_learning
from vastbook.experiments.padding import build_padded_config
from vastbook.experiments.published import load_published_curve
from vastbook.pages import headline, output
from vastbook.pages.agreement import Agreement
from vastbook.pages.differences import SwitchAblations
from vastbook.pages.verdicts import Verdicts
from vastlib import Config, Store
from vastlib.analysis.statistics import Estimate
from vastlib.sweeps import paper
from vastlib.sweeps.paper import IL, QMIX, QTRAN, VAST_HALF, VAST_QUARTER


def make_mean_test(sample):
    return EffectTest("", np.positive, (np.array(sample, float),))


@pytest.mark.parametrize(
    ("sample", "outcome"),
    [
        ([1, 2, 3, 2, 1], "holds"),
        ([-1, -2, -3, -2, -1], "fails"),
        ([-3, 2, -1, 4, 1], "undecided"),
        ([-1, -2, -3, -2], "undecided"),  # too few seeds
        ([], "undecided"),
    ],
)
def test_effect_is_decided_by_its_interval(sample, outcome):
    assert decide_claim([make_mean_test(sample)]) == outcome


def test_failing_interval_widens_with_the_number_of_tests():
    test = make_mean_test(np.tile([-1.25, 0.75], 50))  # 2.5 standard errors below 0
    assert (test.decide_outcome(1), test.decide_outcome(20)) == ("fails", "undecided")


def test_weakest_test_has_enough_seeds():
    clear, marginal, too_few = map(make_mean_test, ([8, 9] * 3, [0, 3] * 3, [-9]))
    assert find_weakest_test([clear, marginal, too_few]) is marginal and find_weakest_test([too_few]) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("vast_lead", "expected"),
    [
        (100, {4: "holds", 6: "holds"}),
        # Claims 10, 11, 13 and 14 need weights, timings or the search.
        (0, {5: "fails", 6: "fails", 9: "fails", 12: "holds"} | dict.fromkeys((10, 11, 13, 14), "undecided")),
    ],
)
def test_claims_on_synthetic_results(tmp_path, vast_lead, expected):
    store, rng = Store(tmp_path), np.random.default_rng(0)
    for seed in range(5):
        for config in paper.build_configs(("paper",), epochs=20, seed=seed):
            scores = np.linspace(0, 50 + vast_lead * config.is_vast + rng.normal(0, 0.1), 20)
            store_synthetic_run(store, config, scores, np.ones(20) if config.is_vast else None)
    evidence = Evidence(store, "paper", epochs=20)
    assert {number: decide_claim(CLAIMS[number](evidence)) for number in expected} == expected


def test_empty_store_decides_only_the_theorem(tmp_path):
    verdicts = Verdicts(Parameters({"runs_dir": tmp_path, "variant": "paper"}))
    assert "1 of the 15 claims holds, 0 fail, and 14 are undecided" in verdicts.describe_outcome_counts()
    assert verdicts.render_table().data.count("Too few seeds.") == 14
    assert verdicts.render_all_tests(8).data.count(" open>") == 1


def test_run_times_come_from_the_benchmark(tmp_path):
    def get_milliseconds(method, variant):
        return 1 if variant == "released" else 100 * method.eta * (2 if method.assignment == "spatial" else 1)

    rows = [
        {**instance._asdict(), "method": str(method), "variant": variant, "ms": get_milliseconds(method, variant)}
        for instance, method in paper.list_curves() * 5
        for variant in ("paper", "released")
        if method.method == "vast"
    ]
    pd.DataFrame(rows).assign(part="claim", cpu="any").to_csv(tmp_path / "benchmark.csv")
    as_published, constant = (CLAIMS[13](Evidence(Store(tmp_path), variant)) for variant in ("paper", "released"))
    assert [test.estimate.value for test in as_published] == [2] * 7 + [1] * 15
    assert (decide_claim(as_published), decide_claim(constant)) == ("holds", "fails")


@pytest.mark.parametrize(
    ("n", "seed_count", "outcome"), [(200, 5, "fails"), (400, 29, "undecided"), (800, 30, "fails")]
)
def test_large_squeeze_needs_30_seeds_to_fail(n, seed_count, outcome, tmp_path):
    store, instance = Store(tmp_path), paper.Instance("squeeze", n)
    for seed in range(seed_count):
        for method, score in ((VAST_HALF, 0), (IL, 100)):
            store_synthetic_run(store, method.build_config(instance, epochs=1, seed=seed), [score])
    evidence = Evidence(store, "paper", epochs=1)
    assert evidence.expect_lead(instance, VAST_HALF, IL).decide_outcome() == outcome
    assert evidence.expect_lead_over_best(instance, VAST_HALF, [IL]).decide_outcome() == outcome
    assert evidence.expect_lead(instance, IL, VAST_HALF).decide_outcome() == "holds"


@pytest.mark.parametrize(
    ("scores", "expected"),
    [([0, 0.5, 0.9, 0], (False, False)), ([0, 5, 10, 6], (True, False)), ([0, 5, 10, 4], (True, True))],
)
def test_start_and_collapse(scores, expected):
    run = make_synthetic_run(Config("warehouse"), np.repeat(scores, 5))
    assert (has_started_learning(run), has_collapsed(run)) == expected


def test_agreement_with_published_curves(tmp_path):
    store = Store(tmp_path)
    for method, seed_count, late_offset in ((VAST_QUARTER, 5, 0), (VAST_HALF, 5, 5), (QMIX, 4, 0)):
        scores = np.repeat(load_published_curve(WAREHOUSE_16, method)["mean"].to_numpy(), 30)
        scores[1500:] += late_offset
        for seed in range(seed_count):
            store_synthetic_run(store, method.build_config(WAREHOUSE_16, variant="released", seed=seed), scores)
    comparisons = compare_all_curves(Evidence(store, "released"))
    assert len(comparisons) == 47  # Figure 4's 30, with 9 more of Figure 3 and 8 of Figure 5
    curves = {curve.method: curve for curve in comparisons if curve.instance == WAREHOUSE_16}
    assert [curves[method].agrees for method in (VAST_QUARTER, VAST_HALF, QMIX)] == [True, False, None]
    assert [point.agrees for point in curves[VAST_HALF].points] == [True, True, False]
    assert curves[VAST_QUARTER].points[-1].published.value == pytest.approx(12.7, abs=0.05)


def test_gap_uses_the_larger_standard_deviation():
    published = Estimate(10, 10 - 1.96, 10 + 1.96)  # a standard error of 1 over 30 runs
    assert PointComparison(np.zeros(6), published).gap == pytest.approx(-10 / 6**0.5)  # 30 / 6 + 1
    assert PointComparison(np.array([0, 20, 40.0]), published).gap == pytest.approx(10 / (400 * 11 / 30) ** 0.5)


def test_agreement_allows_for_digitization_error():
    assert PointComparison(np.zeros(5), Estimate(-0.01, -0.01, -0.01)).agrees
    assert not PointComparison(np.zeros(5), Estimate(0.05, 0.03, 0.07)).agrees


def test_padding_effect_is_padded_minus_plain(tmp_path):
    store = Store(tmp_path)
    for seed in range(5):
        store_synthetic_run(store, QTRAN.build_config(WAREHOUSE_16, variant="released", seed=seed), np.full(3000, 4))
        store_synthetic_run(store, build_padded_config(QTRAN, seed=seed), np.repeat([5, 6, 1, 1], 750))
    table = Agreement(Parameters({"runs_dir": tmp_path})).render_padding_effect().data
    assert re.findall(r">(\S+) \[", table) == ["1.0", "2.0", "−3.0"]


def test_lead_is_over_the_best_flat_method_under_the_same_rules(tmp_path):
    parameters = Parameters({"runs_dir": tmp_path, "epochs": 1})
    for seed in range(5):
        for method, score in zip(paper.MAIN_METHODS, (10, 3, 1, 7, -2), strict=True):
            config = build_ablation_config("first_step", BATTLE_80, method, epochs=1, seed=seed)
            store_synthetic_run(parameters.store, config, [score])
        store_synthetic_run(parameters.store, IL.build_config(BATTLE_80, variant="released", epochs=1, seed=seed), [99])
    table = SwitchAblations(parameters, None).render_leads().data
    assert re.findall(r">(\S+) \[", table) == ["3.0", "−4.0"] and ">QTRAN<" in table
    assert re.findall(r"(\S+) \[", "".join(headline.describe_battle_leads(parameters))) == ["3.0", "−4.0"]


def test_table_cells_are_escaped():
    table = output.render_table([{"<a>": "<b>"}, {"<a>": output.join_lines("<i>", "x")}]).data
    assert "&lt;a&gt;" in table and "&lt;b&gt;" in table and "&lt;i&gt;<br>x" in table
