import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch
from batch_helpers import build_reward_batch, collect_batch, create_battle_training
from environments import Echo

import vastlib
from vastlib.training.diversity import compute_division_diversity


def record_first_episode(training):
    """Return the batch, and the first episode's observations and states as the domain gave them."""
    domain, observations, states = training.engine.domain, [], []

    def record_step():
        observations.append(domain.get_observations()[0] * domain.alive[0, :, None])
        states.append(domain.get_states()[0].copy())

    batch, _ = training.engine.collector.collect_batch(np.random.default_rng(0), record_step)
    return batch, np.array(observations), np.array(states)


def test_batch_holds_what_the_domain_showed():
    batch, observations, states = record_first_episode(create_battle_training())
    length = batch.is_last.int().argmax() + 1
    assert np.array_equal(batch.observations[:length], observations[:length])
    assert np.array_equal(batch.state[:length], states[:length])
    assert batch.times[: length + 1].tolist() == [*range(length), 0]


def test_released_first_step_has_later_observations_and_state():
    batch, observations, states = record_first_episode(
        create_battle_training(first_step="released", episodes=8, seed=1)
    )
    first_length, *_, last_length = (batch.times[batch.is_last] + 1).tolist()
    assert np.array_equal(batch.observations[:3], observations[[1, 1, 2]])
    assert last_length < first_length and np.array_equal(batch.state[:2], states[[last_length, 1]])


@torch.no_grad()
def test_update_reuses_policy_outputs_only_once():
    training = create_battle_training()
    policy, rows = training.engine.learner.policy, collect_batch(training).histories.rows
    expected = policy(rows.to_dense())
    policy.output.bias[0] += 1
    torch.testing.assert_close(policy.compute_probabilities(rows), expected)
    torch.testing.assert_close(policy.compute_probabilities(rows), policy(rows.to_dense()))


def test_memory_follows_the_steps_taken_and_not_max_steps():
    train = partial(vastlib.train, Echo, epochs=1, progress=False)
    train()
    tracemalloc.start()
    train(max_steps=1_000_000)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10e6


@pytest.mark.parametrize(("is_last", "expected"), [([0, 0, 1, 0, 1], (2 + 1) / 2), ([1] * 5, 3)])
def test_division_diversity(is_last, expected):
    sizes = torch.tensor([[2, 0], [1, 1], [3, 0], [0, 1], [0, 2]])
    assert compute_division_diversity(sizes, build_reward_batch([0] * 5, is_last)).item() == expected
