"""Planted, Synergy, and what the ablations of sub-teams measure."""

import numpy as np
import pytest
import torch

import vastlib
from vastbook import Parameters
from vastbook.experiments.critic_size import count_critic_weights
from vastbook.experiments.planted_groups import PLANTED_INSTANCE, build_planted_configs, measure_group_recovery
from vastbook.pages.subteam_ablations import RatioAblation, ScaleAblation
from vastlib import Config, domains, sweep
from vastlib.method.factorization import synergy
from vastlib.plots.view import STEP
from vastlib.sweeps.paper import Instance


def test_planted_observations_and_rewards():
    planted = domains.create_domain(Config("planted", 8, episodes=2))
    planted.reset(np.random.default_rng(0))
    planted.jobs[:] = [0, 1, 3, 3, 2, 2, 0, 3]  # worth 1, 2 | 4, 4 | 3, 3 | 1, 4
    assert planted.get_observations()[1, 2].tolist() == [0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1]
    all_correct, one_wrong = [0, 2, 1, 2, 2, 3, 2, 2], [0, 2, 0, 2, 2, 3, 2, 2]
    assert planted.step(np.array([all_correct, one_wrong])).tolist() == [8, 6]


def test_synergy_matches_manual_calculation():
    # The deviations are ±(1, 2, 3) and the errors ±2. Agent 3 is dead, so its values are masked.
    q, mask = torch.tensor([[2.0, 4, 3, 9], [0, 0, -3, 5]]), torch.tensor([[1.0, 1, 1, 0]] * 2)
    actual = synergy(q, torch.tensor([5.0, 1]), mask, torch.tensor([[0, 0, 1, 0], [1, 1, 1, 1]]), 2)
    assert actual.tolist() == [[2 * 1 * 2, 2 * 2 * 1, 0, 0], [-2 * 1 * 5, -2 * 2 * 4, -2 * 3 * 3, 0]]


def test_synergy_finds_pairs_in_custom_training_loop():
    vast = vastlib.Factorization(4, 4, 1, "1/2", "vdn", "synergy", hidden=16)
    optimizer = torch.optim.Adam(vast.parameters(), 0.003)
    for _ in range(100):
        q = torch.randn(64, 4)
        target = q.sum(1) + q[:, 0] * q[:, 3] + q[:, 1] * q[:, 2]
        optimizer.zero_grad()
        vast.losses(q, torch.eye(4).expand(64, 4, 4), torch.zeros(64, 1), target).assignment.backward()
        optimizer.step()
    a, b, c, d = vast.subteams.mode(0).values.tolist()
    assert a == d != b == c


@pytest.mark.parametrize(("label", "expected_index"), [("Oracle", 1), ("Fixed", -0.25)])
def test_group_recovery_matches_manual_calculation(label, expected_index):
    # Fixed joins 24 of the 120 pairs and none of the planted 24, where random grouping joins 4.8: −4.8 / (24 − 4.8).
    run = vastlib.train(build_planted_configs(PLANTED_INSTANCE, "vdn", epochs=0)[label], progress=False)
    assert measure_group_recovery(run)["index"] == pytest.approx([expected_index] * 100)


def test_critic_weight_count_matches_manual_calculation():
    run = vastlib.train("planted", 4, method="vdn", learner="ppo", agent_hidden=2, epochs=0, progress=False)
    q_weights, time_weights = (8 + 1) * 2 + (2 + 1) * 2 + (2 + 1) * 4, (2 + 1) * 2 + (2 + 1) * 2 + (2 + 1) * 1
    assert count_critic_weights(run) == q_weights + time_weights


def test_critic_errors_are_stored(tmp_path):
    ppo, a2c = sweep([Config("planted", learner=name, epochs=3) for name in ("ppo", "a2c")], runs_dir=tmp_path)
    assert np.array_equal(ppo.errors, vastlib.train(ppo.config, progress=False).errors) and a2c.errors is None
    assert vastlib.table([ppo, a2c], per_epoch=True).error.isna().tolist() == [False] * 3 + [True] * 3


def make_small_parameters(runs_dir, n):
    return Parameters({"domain": "squeeze", "n": n, "epochs": 2, "seeds": 2, "runs_dir": runs_dir})


def test_slider_shows_the_runs_of_each_eta(tmp_path):
    ablation = RatioAblation(make_small_parameters(tmp_path, 16), "VDN", "a2c")
    view, runs = ablation.plot_ratios(), ablation.runs[Instance("squeeze", 16)]
    for step, (eta, subteam_count) in enumerate({"1/N": 1, "1/8": 2, "1/4": 4, "1/2": 8, "1": 16}.items()):
        _, highlight, curve, *_ = view.compute_trace_updates(view.get_initial_state() | {STEP: step})
        assert highlight["x"] == [subteam_count] and {run.config.k for run in runs[eta]} == {subteam_count}
        assert curve["y"] == pytest.approx(np.mean([run.scores for run in runs[eta]], axis=0), abs=0.01)


def test_lead_growth_is_per_agent(tmp_path):
    ablation = ScaleAblation(make_small_parameters(tmp_path, "8, 4"), "1/2", "vdn", "ppo")
    for instance, scores in {Instance("squeeze", 4): (8, 4, 8), Instance("squeeze", 8): (32, 8, 40)}.items():
        for runs, score in zip(ablation.runs[instance].values(), scores, strict=True):
            for run in runs:
                run.scores[:] = score
    text = ablation.render_lead_growth().data
    assert "over VDN changes by 2.00" in text and "over MAPPO changes by −1.00" in text
