"""Two updates of eight methods, against the authors' code."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from batch_helpers import convert_to_sparse

from vastlib.backends.cpu.adam import CpuAdam
from vastlib.backends.cpu.histories import DistinctHistories
from vastlib.backends.cpu.kernels import CpuKernels
from vastlib.backends.optimizer import BETAS, Adam
from vastlib.config import Config
from vastlib.method.batch import Batch, Sizes
from vastlib.method.histories import Histories
from vastlib.method.kernels import install_kernels
from vastlib.method.learners.registry import build_learner
from vastlib.method.networks import JointLinear

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/updates.json").read_text())
MODULE_NAMES = {"policy": "policy", "q": "q", "qmix": "operator", "qtran": "operator", "metagrad": "strategy"}
BACKENDS = [("numba", "cpu"), ("plain", "cpu"), *[("plain", "cuda")] * torch.cuda.is_available()]


def pair_parameters(learner, networks):
    """Yield each of the learner's parameters with its part of the reference's values."""
    for network, layers in networks.items():
        if network == "qtran":  # vastlib's two heads are one layer
            layers = dict(layers)
            q_tot, v_tot = layers.pop("q_tot"), layers.pop("v_tot")
            layers["output"] = {part: q_tot[part] + v_tot[part] for part in q_tot}
        for name, values in layers.items():
            layer_name = "output" if name in ("logits", "values") else name
            layer = learner.get_submodule("value" if name == "value" else f"{MODULE_NAMES[network]}.{layer_name}")
            weight = torch.tensor(values["weight"]).T
            if isinstance(layer, JointLinear):
                yield layer.weight, weight[len(layer.state.weight) :]
                layer, weight = layer.state, weight[: len(layer.state.weight)]
            yield layer.weight, weight
            yield layer.bias, torch.tensor(values["bias"])


def build_batch(data, backend, device):
    names = ("observations", "states", "alive", "actions", "returns")
    observations, states, alive, actions, returns = (torch.tensor(data[name], device=device) for name in names)
    histories = Histories(observations, tuple(actions.shape))
    if backend == "numba":
        rows, states = convert_to_sparse(observations.flatten(0, 1).numpy()), convert_to_sparse(states.numpy())
        histories = DistinctHistories(rows, torch.arange(actions.numel()).view_as(actions))
    is_last = torch.ones_like(returns, dtype=torch.bool)  # so that each return is its step's reward
    return Batch(histories, states, alive.float(), None, actions, returns.double(), is_last, times=None)


@pytest.mark.parametrize("name", REFERENCE["cases"])
@pytest.mark.parametrize(("backend", "device"), BACKENDS)
def test_gradients_and_weights_match(name, backend, device):
    case = REFERENCE["cases"][name]
    config = Config(
        "battle",
        REFERENCE["agents"],
        *name.split("-"),
        eta=REFERENCE["subteams"] / REFERENCE["agents"],
        variant="released",
        **{key: REFERENCE[key] for key in ("agent_hidden", "central_hidden", "learning_rate")},
    )
    learner = build_learner(config, Sizes(history=3, state=2, actions=REFERENCE["actions"])).to(device)
    initial_weights = dict(pair_parameters(learner, case["initial"]))
    assert set(initial_weights) == set(learner.parameters())
    with torch.no_grad():
        for parameter, values in initial_weights.items():
            parameter.copy_(values)
    if backend == "numba":
        install_kernels(learner, CpuKernels())
    optimizers, means = {}, {}
    for group, networks in learner.get_network_groups().items():
        if parameters := list(torch.nn.ModuleList(networks).parameters()):
            arguments = parameters, (), config.learning_rate, learner.get_max_gradient_norm(group)
            optimizers[group] = CpuAdam(*arguments, outer_gradients={}) if backend == "numba" else Adam(*arguments)
            means |= dict(zip(parameters, optimizers[group].means))

    for data, update in zip(REFERENCE["batches"], case["updates"], strict=True):
        if name.endswith("metagrad"):
            subteams = torch.tensor(update["subteams"], device=device)
            learner.strategy.sample_subteams = lambda *_, subteams=subteams: subteams
        previous_means = {parameter: mean.clone() for parameter, mean in means.items()}
        batch = build_batch(data, backend, device)
        learner.update(batch, np.random.default_rng(0), lambda group, loss: optimizers[group].step(loss))
        for parameter, expected in pair_parameters(learner, update["gradients"]):
            gradient = (means[parameter] - BETAS[0] * previous_means[parameter]) / (1 - BETAS[0])  # as Adam received it
            torch.testing.assert_close(gradient.cpu(), expected, atol=1e-5, rtol=1e-5)
        for parameter, expected in pair_parameters(learner, update["weights"]):
            torch.testing.assert_close(parameter.detach().cpu(), expected, atol=1e-5, rtol=0)
