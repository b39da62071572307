"""Every built-in loss under `torch.func.vmap` and `torch.compile(fullgraph=True)`, against direct calls."""

from typing import NamedTuple

import pytest
import torch
from batch_helpers import compute_losses

import vastlib
from vastlib.config import OPERATORS, Config
from vastlib.method.batch import Batch, Sizes
from vastlib.method.histories import Histories
from vastlib.method.learners.registry import build_learner

BATCH_SIZE, STEP_COUNT, AGENT_COUNT, SIZES = 2, 6, 4, Sizes(history=5, state=3, actions=3)
PPO = {"learner": "ppo", "passes": 1}
LEARNER_SETTINGS = [
    {"operator": "qtran", "trace_decay": 0.5},
    {"operator": "qtran", "assignment": "fixed", "variant": "released"},
    {"operator": "qmix", "assignment": "synergy"},
    {"operator": "il", "assignment": "random"},
    {"method": "vdn"},
    {"method": "il"},
    {"method": "il", "variant": "released"},
    PPO | {"operator": "vdn"},
    PPO | {"method": "ippo"},
    PPO | {"method": "mappo"},
]
FACTORIZATION_SETTINGS = list(zip(OPERATORS, ("random", "fixed", "synergy", "metagrad"), strict=True))


class FixedGenerator(NamedTuple):
    uniforms: torch.Tensor

    def random(self, size, dtype):
        return self.uniforms

    def integers(self, high, size):
        return (high * self.uniforms).long()

    def permutation(self, count):
        return torch.arange(count).flip(0)


def draw_tensor(*shape):
    return torch.randn(BATCH_SIZE, STEP_COUNT, *shape)


def create_learner_function(settings):
    learner = build_learner(Config("battle", AGENT_COUNT, eta=0.5, **settings), SIZES)

    def compute_stacked_losses(observations, states, alive, actions, rewards, is_last, uniforms):
        if hasattr(learner, "epoch"):
            learner.epoch.zero_()
        histories, times = Histories(observations, tuple(alive.shape)), torch.arange(STEP_COUNT)
        batch = Batch(histories, states, alive, None, actions, rewards, is_last, times, alive.amax(-1))
        return torch.stack(list(compute_losses(learner, batch, FixedGenerator(uniforms)).values()))

    alive, uniforms = (draw_tensor(AGENT_COUNT) > -0.5).float(), draw_tensor(AGENT_COUNT).sigmoid()
    observations, actions = draw_tensor(AGENT_COUNT, SIZES.history), torch.randint(SIZES.actions, alive.shape)
    rewards, is_last = draw_tensor().double(), draw_tensor() > 0.5
    return compute_stacked_losses, (observations, draw_tensor(SIZES.state), alive, actions, rewards, is_last, uniforms)


def create_factorization_function(settings):
    factorization = vastlib.Factorization(AGENT_COUNT, SIZES.history, SIZES.state, 0.5, *settings)

    def compute_stacked_losses(values, observations, state, target):
        return torch.stack(list(factorization.losses(values, observations, state, target, greedy=values + 1)))

    observations = draw_tensor(AGENT_COUNT, SIZES.history)
    return compute_stacked_losses, (draw_tensor(AGENT_COUNT), observations, draw_tensor(SIZES.state), draw_tensor())


CASES = [(create_learner_function, settings) for settings in LEARNER_SETTINGS]
CASES += [(create_factorization_function, settings) for settings in FACTORIZATION_SETTINGS]
CASE_IDS = [str(settings) for _, settings in CASES]


def call_seeded(function, *inputs):
    torch.manual_seed(1)
    return function(*inputs)


@pytest.mark.parametrize(("create_function", "settings"), CASES, ids=CASE_IDS)
def test_vmap_equals_a_loop(create_function, settings):
    function, inputs = create_function(settings)
    expected = torch.stack([call_seeded(function, *entry) for entry in zip(*inputs)])
    assert expected.isfinite().all()
    torch.testing.assert_close(call_seeded(torch.func.vmap(function, randomness="same"), *inputs), expected)


@pytest.mark.slow
@pytest.mark.parametrize(("create_function", "settings"), CASES, ids=CASE_IDS)
def test_loss_compiles_to_one_graph(create_function, settings):
    function, inputs = create_function(settings)
    entry = [tensor[0] for tensor in inputs]
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend="eager")  # tracing is tested, not code generation
    torch.testing.assert_close(call_seeded(compiled, *entry), call_seeded(function, *entry))
