"""`device="cuda"`. Tests that take the `device` fixture run on a GPU too."""

from functools import partial

import numpy as np
import pytest
import torch
from batch_helpers import Weighted
from torch import nn

import vastlib
from vastlib import Config
from vastlib.config import ASSIGNMENTS, OPERATORS
from vastlib.training import engines

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
train = partial(vastlib.train, progress=False, device="cuda")


class Sampled(vastlib.Strategy):
    def __init__(self, k, sizes, hidden):
        super().__init__(k, sizes, hidden)
        self.own, self.shared = nn.Linear(sizes.history, k), nn.Linear(sizes.state, k)

    def forward(self, situation, rng):
        logits = self.own(situation.observations) + self.shared(situation.state)[:, None]
        x = torch.distributions.Categorical(logits=logits)
        return vastlib.Assignment(subteams := x.sample(), x.log_prob(subteams))


def get_weights(run):
    return nn.utils.parameters_to_vector(run.learner.parameters())


@pytest.mark.parametrize("settings", [{"variant": "released"}, {"learner": "ppo"}, {"domain": "squeeze"}], ids=str)
def test_graph_replay_equals_direct_execution(settings, monkeypatch):
    replayed = train(**{"domain": "battle", "epochs": 5} | settings)
    monkeypatch.setattr(engines, "GraphedFunction", lambda function: function)
    direct = train(replayed.config)
    assert np.array_equal(replayed.scores, direct.scores) and torch.equal(get_weights(replayed), get_weights(direct))


@pytest.mark.parametrize("settings", [{}, {"method": "mappo"}, {"operator": Weighted, "assignment": Sampled}], ids=str)
def test_seed_fixes_run_despite_caller_settings(settings):
    def get_caller_state():
        precision = torch.backends.cuda.matmul.fp32_precision
        return precision, torch.get_deterministic_debug_mode(), torch.cuda.get_rng_state().tolist()

    first = get_weights(train("battle", epochs=5, **settings))
    torch.cuda.manual_seed(1)
    torch.set_float32_matmul_precision("high")
    try:
        before = get_caller_state()
        assert torch.equal(first, get_weights(train("battle", epochs=5, **settings)))
        assert get_caller_state() == before
    finally:
        torch.set_float32_matmul_precision("highest")


def test_policy_learns():
    assert train("squeeze", n=20, mu=40, sigma=20, epochs=400).final_score > 35  # a uniform policy: 3; the best: 42


def test_stored_run_extends_and_loads_without_gpu(tmp_path, monkeypatch):
    for epochs in (3, 6):
        (run,) = vastlib.sweep(Config("battle", epochs=epochs, device="cuda"), runs_dir=tmp_path, progress=False)
    uninterrupted = train("battle", epochs=6)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert get_weights(run).is_cpu and torch.equal(get_weights(run), get_weights(uninterrupted))


@pytest.mark.parametrize(("operator", "assignment"), list(zip((*OPERATORS, "qtran"), ASSIGNMENTS, strict=True)))
def test_factorization_moves_between_devices(operator, assignment):
    vast = vastlib.Factorization(6, 5, 4, "1/2", operator, assignment)
    vast.needs_numpy_generator = True  # seeded on the CPU, so that both devices draw the same sub-teams
    inputs = [torch.randn(3, *shape) for shape in ((6,), (6, 5), (4,), (), (6,), (6, 2))]

    def compute_losses(device):
        torch.manual_seed(0)
        *arguments, positions = (tensor.to(device) for tensor in inputs)
        return torch.stack(vast.to(device).losses(*arguments, positions=positions)).cpu()

    torch.testing.assert_close(compute_losses("cuda"), compute_losses("cpu"))


def test_run_too_large_for_gpu_is_refused():
    with pytest.raises(MemoryError, match=r"and the GPU has [\d.]+ GB"):
        train("squeeze", n=20_000, method="qmix", central_hidden=8192)
