"""The GPU backend's kernels, and what its CUDA graphs rely on, checked on the CPU."""

import math
from functools import partial

import pytest
import torch
from batch_helpers import Weighted
from environments import Echo
from torch.utils._python_dispatch import TorchDispatchMode

from vastlib import Config
from vastlib.backends.cuda.kernels import DenseKernels, use_exact_sums
from vastlib.method.factorization import sum_subteam_values
from vastlib.training.engines import DeviceEngine, HostEngine
from vastlib.training.loop import Training

HOST_OPERATIONS = {"_local_scalar_dense", "item", "is_nonzero", "nonzero", "masked_select", "equal", "lift_fresh"}


def test_exact_sums_are_independent_of_order():
    values, subteams = torch.randn(2, 20_000) * 10 ** (-12 * torch.rand(20_000)), torch.randint(3, (2, 20_000))
    order = torch.randperm(20_000)
    assert not torch.equal(*(sum_subteam_values(values[:, x], subteams[:, x], 3) for x in (order, order.sort()[0])))
    with use_exact_sums():
        sums = sum_subteam_values(values.requires_grad_(), subteams, 3)
        assert torch.equal(sums, sum_subteam_values(values[:, order], subteams[:, order], 3))
    assert sums[1, 2].item() == pytest.approx(math.fsum(values[1, subteams[1] == 2].tolist()), rel=1e-6)
    assert torch.equal(torch.autograd.grad(sums[:, 0].sum(), values)[0], (subteams == 0).float())


def test_chunked_product_equals_matrix_product():
    inputs, weight = torch.randn(2, 300, 7, 5), torch.randn(2, 5, 3, requires_grad=True)
    actual, expected = DenseKernels().multiply_weight(inputs, weight), inputs @ weight.unsqueeze(1)
    torch.testing.assert_close(actual, expected)
    gradients = (torch.autograd.grad(product.square().mean(), weight) for product in (actual, expected))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    "settings",
    [
        {"domain": "battle", "variant": "released", "history": 2, "trace_decay": 0.5},
        {"domain": "warehouse", "method": "il", "variant": "released"},
        {"domain": "squeeze", "operator": "qmix", "assignment": "synergy", "learner": "ppo"},
        {"domain": "battle", "method": "mappo"},
    ],
    ids=str,
)
def test_device_epoch_never_reads_or_writes_host_values(settings):
    class OperationRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            operations.add(function.overloadpacket.__name__)
            return function(*args, **kwargs or {})

    config, operations = Config(**settings, n=8, episodes=2, agent_hidden=4, central_hidden=4), set()
    engine = Training(config, [0, 1], DeviceEngine).engine
    engine.collect_rollouts(0)
    with OperationRecorder():
        engine.run_update()
        engine.run_rollout()
    assert "_fused_adam_" in operations and not operations & HOST_OPERATIONS


@pytest.mark.parametrize(
    "settings",
    [
        {"assignment": "spatial"},
        {"variant": "released", "operator": Weighted, "history": 2},
        {"learner": "ppo", "operator": Weighted},
        {"domain": "squeeze", "operator": Weighted},
        {"domain": partial(Echo, masks="infos"), "eta": 1},
        {"domain": partial(Echo, masks="infos"), "method": "mappo"},
    ],
    ids=str,
)
def test_dense_kernels_match_sparse_ones_with_the_domain_on_the_host(settings, device):
    def compute_moments(device, is_dense):
        config = Config(**{"domain": "battle", "device": device, "epochs": 1} | settings)
        training = Training(config, engine_class=partial(HostEngine, is_dense=is_dense))
        training.run()
        return [torch.cat([mean.flatten().cpu() for mean in x.means]) for x in training.engine.optimizers.values()]

    pairs = zip(compute_moments(device, True), compute_moments("cpu", False), strict=True)
    errors = [(actual - expected).norm() / expected.norm() for actual, expected in pairs]
    assert errors and max(errors) < 1e-3, errors
