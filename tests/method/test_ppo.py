import dataclasses

import numpy as np
import pytest
import torch
from batch_helpers import collect_batch, create_battle_training

import vastlib
from vastlib import Config, Store, sweep
from vastlib.config import ASSIGNMENTS, OPERATORS
from vastlib.method.learners.ppo import compute_clock_features

METHODS = [{"method": name} for name in (*OPERATORS, "ippo", "mappo")]
METHODS += [
    {"operator": operator, "assignment": assignment}
    for operator, assignment in zip((*OPERATORS, "qtran"), ASSIGNMENTS, strict=True)
]


def create_training(**overrides):
    return create_battle_training(**{"learner": "ppo", "episodes": 4} | overrides)


def train_one_epoch(training):
    collect_batch(training)
    training.engine.update_networks()
    return training.get_weights()["policy.output.weight"]


def test_minibatch_holds_its_steps():
    batch, steps = collect_batch(create_training()), torch.tensor([30, 2, 17])
    minibatch = batch.take_steps(steps)
    assert minibatch.histories.rows.shape[0] <= 3 * 8 < batch.histories.rows.shape[0]
    for name in ("observations", "state", "actions", "times"):
        assert torch.equal(getattr(minibatch, name), getattr(batch, name)[steps])


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_update_changes_every_weight(method):
    training = create_training(**method, epochs=2)
    initial_weights = {key: weight.clone() for key, weight in training.get_weights().items()}
    training.run()
    unchanged = {key for key, weight in training.get_weights().items() if torch.equal(weight, initial_weights[key])}
    assert unchanged <= ({"strategy.output.bias"} if method.get("assignment") == "synergy" else set())
    batch = training.engine.batch
    assert training.engine.learner.compute_action_values(batch).shape == batch.actions.shape


@pytest.mark.parametrize("method", [{"method": "qmix"}, {}], ids=str)
def test_factorized_value_enters_the_advantage(method):
    def train_with_scaled_operator(factor):
        training = create_training(**method)
        for key, weight in training.get_weights().items():
            weight *= factor if key.startswith("operator.") else 1
        return train_one_epoch(training)

    assert torch.equal(train_with_scaled_operator(1), train_with_scaled_operator(1))
    assert not torch.equal(train_with_scaled_operator(1), train_with_scaled_operator(2))


@pytest.mark.parametrize("method", [{"method": "qmix"}, {"operator": "qmix"}], ids=str)
def test_qmix_does_not_bootstrap(method):
    training, targets = create_training(**method, passes=1, minibatches=1), []
    learner = training.engine.learner
    compute_critic_loss = learner.compute_critic_loss

    def record_targets(batch, subteams, residuals):
        targets.append(residuals + learner.clock(compute_clock_features(batch)))
        return compute_critic_loss(batch, subteams, residuals)

    training.get_weights()["operator.b2.bias"].add_(1000)
    learner.compute_critic_loss = record_targets
    train_one_epoch(training)
    assert (targets[0].mean().item(), targets[0].std(correction=0).item()) == pytest.approx((0, 1), abs=1e-4)


def test_entropy_bonus_ends_before_a_long_run():
    def train_at_epoch(epoch, **settings):
        training = create_training(epochs=10_000, **settings)
        training.engine.learner.epoch += epoch
        return train_one_epoch(training)

    assert torch.equal(train_at_epoch(3000), train_at_epoch(3000, entropy=0))
    assert torch.equal(train_at_epoch(1500), train_at_epoch(1500, entropy=0.02, bonus_epochs=2000))
    assert not torch.equal(train_at_epoch(1500), train_at_epoch(1500, entropy=0))


@pytest.mark.slow
def test_policy_learns_from_rewards_below_float32_range():
    run = vastlib.train("squeeze", 800, method="mappo", epochs=400, decay_epochs=10_000, progress=False)
    assert run.scores[0] == 0 and run.scores[-1] > 100


def test_variant_selects_only_domain_rules():
    assert Config("battle", learner="ppo", variant="released").released_switches == ("battle_healing", "battle_gamma")
    paths = {Store().path(Config("warehouse", learner="PPO", variant=variant)) for variant in ("paper", "released")}
    assert len(paths) == 1 and Store().path(Config("warehouse")) not in paths


@pytest.mark.slow
def test_longer_run_does_not_extend_a_decayed_one(tmp_path):
    short, long = (create_training(epochs=epochs).config for epochs in (2, 4))
    _, run = sweep([short, long], runs_dir=tmp_path, workers=1)
    expected = vastlib.train(long, progress=False)
    assert torch.equal(run.policy.output.weight, expected.policy.output.weight)
    assert np.array_equal(run.errors, expected.errors)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"entropy": 0.1}, "entropy is a setting of PPO"),
        ({"learner": "pop"}, "Did you mean 'ppo'"),
        ({"method": "mappo", "trace_decay": 0.5}, "gae_lambda"),
        ({"method": "mappo", "epochs": 9, "decay_epochs": 5}, "decay_epochs must be an integer from 9"),
        ({"method": "ippo", "episodes": 1}, "episodes must be at least 2"),
    ],
)
def test_invalid_setting_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        vastlib.train("squeeze", **settings)


def test_replacing_the_learner_drops_its_defaults():
    assert dataclasses.replace(Config("battle", learner="ppo"), learner="a2c") == Config("battle")
