"""The campaign's plan, its custom components and its measurements."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest
import torch
from book_helpers import store_synthetic_run

from vastbook.__main__ import main
from vastbook.experiments import campaign
from vastbook.experiments.battles import BATTLE_SUMMARY
from vastbook.experiments.claims import BATTLE_80, WAREHOUSE_16
from vastbook.experiments.control import ZeroGradientMetaGrad
from vastbook.experiments.first_step import FIRST_STEP
from vastbook.experiments.measurements import measure_run, measure_seeds
from vastbook.experiments.padding import build_padded_config
from vastbook.experiments.published import HEADLINE_INSTANCES
from vastlib import Config, Store, sweep
from vastlib.method.factorization import score_function_loss
from vastlib.method.strategies import MetaGrad
from vastlib.sweeps.paper import MAIN_METHODS, QTRAN, VAST_HALF, build_configs
from vastlib.training.loop import Training


def test_figures_need_62_configurations():
    assert len({Store().path(config) for config in build_configs(("released",))}) == 62


def test_seeds_are_added_only_where_the_headline_is_undecided(tmp_path):
    store = Store(tmp_path)
    for seed in range(5):
        for instance in HEADLINE_INSTANCES:
            for method in MAIN_METHODS:
                lead = (200 * (seed % 2) - 100 if instance == BATTLE_80 else 100) * (method.method == "vast")
                for variant, score in (("released", lead), ("paper", 0)):  # under `paper`, the claim fails
                    config = method.build_config(instance, variant=variant, epochs=1, seed=seed)
                    store_synthetic_run(store, config, [score])
    added = campaign.plan_additional_seeds(store, epochs=1)
    assert {(c.n, c.variant, c.seed) for c in added} == {(80, "released", seed) for seed in range(5, 10)}
    assert len(added) == 25
    plan = campaign.merge_stages(store, [campaign.build_stages(epochs=1)["headline"]] * 2)
    assert campaign.count_progress(store, plan) == (100, 200) and campaign.sum_cpu_hours(store, plan) == 100


def test_each_ablation_changes_one_switch_of_released():
    assert set(campaign.SWITCH_ABLATIONS) == set(Config("battle").get_switches())
    for switch, curves in campaign.SWITCH_ABLATIONS.items():
        for instance, method in curves:
            released = method.build_config(instance, variant="released").released_switches
            ablated = campaign.build_ablation_config(switch, instance, method).released_switches
            assert set(released) - set(ablated) == {switch}


def test_device_applies_to_every_stage():
    stages = campaign.build_stages(device="cuda").values()
    assert {config.device for stage in stages for config in stage.configs} == {"cuda"}


@pytest.mark.slow
def test_campaign_command_trains_and_measures(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["vastbook", "campaign", "--epochs", "1", "headline", "contrl"])
    with pytest.raises(ValueError, match=r"Did you mean 'control'\?"):
        main()
    assert list(tmp_path.iterdir()) == []
    sys.argv[-2:] = ["Control"]
    main()
    assert "trained 15" in capsys.readouterr().out
    assert len(list(tmp_path.glob("runs/measured/*.army.npz"))) == 5


@pytest.mark.slow
def test_command_exits_with_a_message_on_bad_input(tmp_path):
    command = [sys.executable, "-m", "vastbook", "bench", "author"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.startswith("error: Unknown part 'author'. Did you mean 'authors'?")


@pytest.mark.parametrize("method", ["qtran", "il"])
def test_measurement_outlives_the_weights(method, tmp_path):
    (run,) = sweep(Config("warehouse", 16, method, variant="released", epochs=0), runs_dir=tmp_path)
    measured = measure_run(run, FIRST_STEP, save=True)
    assert measured["probability"] == pytest.approx([1 / 6] * 2, abs=0.01)  # an untrained policy is nearly uniform
    assert measured["moves"] == pytest.approx([0.1] * 2, abs=0.05)  # a station has one exit, which may be occupied
    assert measured["others"][0] == measured["others"][1] and measured["gradient"][0] != measured["gradient"][1]
    run.weights.unlink()
    assert measure_run(run, FIRST_STEP)["gradient"].tolist() == measured["gradient"].tolist()
    assert measure_seeds([run], BATTLE_SUMMARY) == []
    for other_result in ({"scores": np.ones(1)}, {"weights_digest": "0" * 16}):
        assert measure_run(dataclasses.replace(run, **other_result), FIRST_STEP) is None


def test_padding_only_rescales_the_layers_that_read_the_state():
    configs = VAST_HALF.build_config(WAREHOUSE_16, variant="released"), build_padded_config(VAST_HALF)
    plain, padded = (Training(config).learner for config in configs)
    fan_ins = {"operator": (8 * 117 + 8, 30 * 117 + 8), "strategy": (8 * 117 + 125, 30 * 117 + 125)}
    for (name, before), after in zip(plain.named_parameters(), padded.parameters(), strict=True):
        plain_fan_in, padded_fan_in = fan_ins.get(name.partition(".hidden1.")[0], (1, 1))
        torch.testing.assert_close(after, before * (plain_fan_in / padded_fan_in) ** 0.5)


def test_padded_qtran_differs_from_flat_qtran_only_in_initialization():
    flat, padded = Training(QTRAN.build_config(WAREHOUSE_16, variant="released")), Training(build_padded_config(QTRAN))
    padded.learner.load_state_dict(flat.learner.state_dict())
    for training in (padded, flat):
        training.learner.update(*flat.play(0))
    torch.testing.assert_close(padded.learner.state_dict(), flat.learner.state_dict())


def test_control_has_no_gradient_where_metagrad_has_one():
    training = Training(Config("battle", 8, episodes=10, central_hidden=8))
    batch, rng = training.play(0)

    def compute_logit_gradient(strategy_class):
        """Return the gradient on sub-team 0's logit if its members are rewarded."""
        strategy = strategy_class(2, training.sizes, 8)
        for weight in strategy.output.parameters():  # so that p = ½
            torch.nn.init.zeros_(weight)
        subteams, log_x = strategy(batch, rng)
        rewards = torch.from_numpy(subteams == 0).float()
        loss = score_function_loss(log_x, rewards, torch.ones_like(rewards))
        return -torch.autograd.grad(loss, strategy.output.bias)[0][0].item()

    assert compute_logit_gradient(MetaGrad) == pytest.approx(1 / 4, abs=0.03)  # p (1 − p)
    assert compute_logit_gradient(ZeroGradientMetaGrad) == pytest.approx(0, abs=0.03)
