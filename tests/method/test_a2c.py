import dataclasses
from functools import partial

import numpy as np
import pytest
import torch
from batch_helpers import collect_batch, compute_losses, create_battle_training
from environments import Echo

from vastlib.backends.cpu.histories import DistinctHistories
from vastlib.config import ASSIGNMENTS, OPERATORS, VARIANTS, Config
from vastlib.training.loop import Training

METHODS = [{"method": name} for name in OPERATORS]
METHODS += [{"operator": operator, "assignment": assignment} for operator in OPERATORS for assignment in ASSIGNMENTS]


@pytest.mark.parametrize(("assignment", "eta"), list(zip(ASSIGNMENTS, (0.25, 0.5, 0.5, 0.75, 1), strict=True)))
def test_vast_with_vdn_equals_flat_vdn(assignment, eta):
    vast = create_battle_training(operator="vdn", assignment=assignment, eta=eta, epochs=3)
    flat = create_battle_training(method="vdn", epochs=3)
    vast.run()
    flat.run()
    assert np.array_equal(vast.series["scores"], flat.series["scores"])
    for key, expected in flat.get_weights().items():
        torch.testing.assert_close(vast.get_weights()[key], expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("method", METHODS, ids=str)
def test_update_changes_every_weight(method, variant):
    training = create_battle_training(**method, variant=variant, eta=0.5)
    initial_weights = {key: weight.clone() for key, weight in training.get_weights().items()}
    training.run()
    unchanged = {key for key, weight in training.get_weights().items() if torch.equal(weight, initial_weights[key])}
    assert unchanged <= ({"strategy.output.bias"} if method.get("assignment") == "synergy" else set())  # centered away


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_dead_agents_affect_losses_only_under_released(method):
    def compute_original_and_perturbed_losses(variant):
        training = create_battle_training(**method, variant=variant, eta=0.5, trace_decay=0.5, il_critic="paper")
        batch = collect_batch(training)
        is_dead, histories = batch.alive_mask == 0, batch.histories
        random_rows = torch.randint(1, histories.rows.shape[0], is_dead.shape)
        perturbed_batch = dataclasses.replace(
            batch,
            histories=DistinctHistories(histories.rows, random_rows.where(is_dead, histories.row_index)),
            actions=(batch.actions + is_dead) % 6,
            agent_positions=None if batch.positions is None else batch.agent_positions + 3 * is_dead[..., None],
        )
        learner = training.engine.learner
        return (compute_losses(learner, x, np.random.default_rng(0)) for x in (batch, perturbed_batch))

    torch.testing.assert_close(*compute_original_and_perturbed_losses("paper"), rtol=1e-5, atol=0)
    original, perturbed = compute_original_and_perturbed_losses("released")
    assert original["critic"] != perturbed["critic"]


@pytest.mark.parametrize("switch", Config("battle").get_switches())
def test_each_switch_changes_training_alone(switch):
    method = {"il_critic": {"method": "il"}, "spatial_clusters": {"assignment": "spatial"}}.get(switch, {})
    paper, released = (
        create_battle_training(**method, eta=0.5, epochs=2, clip=1e-3, **{switch: variant}) for variant in VARIANTS
    )
    assert released.config.released_switches == (switch,)
    paper.run()
    released.run()
    assert not torch.equal(*(training.get_weights()["policy.output.weight"] for training in (paper, released)))


@torch.no_grad()
def test_masked_action_counts_in_no_maximum_and_no_baseline():
    training = Training(Config(partial(Echo, masks="infos"), method="qtran"))
    learner, batch = training.engine.learner, collect_batch(training)
    learner.q.output.bias[3] = 1000  # Echo always forbids action 3
    q, pi = learner.q(batch.histories.rows), learner.policy.compute_probabilities(batch.histories.rows)
    assert learner.compute_agent_values(batch, q).greedy.max() < 10
    assert learner.compute_baselines(batch, pi, q).max() < 10
