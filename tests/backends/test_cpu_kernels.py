"""The CPU backend against plain torch, scikit-learn and numbers worked by hand."""

import copy

import numpy as np
import pytest
import torch
from batch_helpers import convert_to_sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import KMeans

from vastlib.backends.cpu.adam import CpuAdam
from vastlib.backends.cpu.histories import sample_rows
from vastlib.backends.cpu.kernels import CpuKernels
from vastlib.backends.cpu.kmeans import cluster_steps
from vastlib.backends.cpu.unique_rows import ZERO_ROW, UniqueRowIndex
from vastlib.backends.optimizer import Adam
from vastlib.method.histories import Histories
from vastlib.method.kernels import Kernels, Layer, install_kernels
from vastlib.method.networks import MLP


def assert_matches_float64(function, *inputs):
    """Compare the result and the gradients of `function(kernels, *inputs)` with plain torch in float64."""

    def compute_result_and_gradients(kernels, dtype):
        tensors = [tensor.to(dtype).requires_grad_() for tensor in inputs]
        result = function(kernels, *tensors)
        weights = (0.5 + torch.arange(result.numel()).cos()).view_as(result).to(dtype)
        return [result, *torch.autograd.grad((result * weights).sum(), tensors)]

    pairs = compute_result_and_gradients(CpuKernels(), torch.float32), compute_result_and_gradients(Kernels(), float)
    for actual, expected in zip(*pairs, strict=True):
        assert (actual - expected).abs().max() <= 2e-5 * expected.abs().max() + 1e-7  # bfloat16 would be off by 4e-3


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    seed_shape=st.sampled_from([(), (2,)]),
    row_count=st.sampled_from([1, 7, 240, 241, 777]),
    widths=st.sampled_from([(1,), (64, 6), (70, 128, 3), (130, 9, 64)]),
    is_sparse=st.booleans(),
    last_has_elu=st.booleans(),
)
def test_fused_layers_match_torch(seed_shape, row_count, widths, is_sparse, last_has_elu):
    torch.manual_seed(0)
    sparse_inputs = 3 * torch.randn(row_count, 11) * (torch.rand(row_count, 11) < 0.4)
    shapes = [shape for sizes in zip((11, *widths), widths) for shape in (sizes, sizes[1:])]

    def apply_layers(kernels, scale, *parameters):
        has_elus = [True] * (len(widths) - 1) + [last_has_elu]
        layers = list(map(Layer, parameters[0::2], parameters[1::2], has_elus))
        inputs = sparse_inputs.to(scale.dtype).expand(*seed_shape, -1, -1)
        if not is_sparse:
            return kernels.apply_layers(inputs * scale, layers)
        inputs = convert_to_sparse(sparse_inputs.numpy()) if isinstance(kernels, CpuKernels) else inputs
        return kernels.apply_layers(inputs, layers) * scale.mean()

    parameters = [torch.randn(*seed_shape, *shape) / shape[0] ** 0.5 for shape in shapes]
    assert_matches_float64(apply_layers, torch.rand(11), *parameters)


@pytest.mark.parametrize("shape", [(1, 1), (300, 6), (2, 5, 200)])
def test_softmax_matches_torch(shape):
    assert_matches_float64(lambda kernels, logits: kernels.apply_softmax(logits), 8 * torch.randn(shape))


def test_softmax_handles_extreme_logits():
    probabilities = CpuKernels().apply_softmax(torch.tensor([[-torch.inf, 1e30, 0, 1e30], [0, torch.nan, 1, 2]]))
    assert probabilities[0].tolist() == [0, 0.5, 0, 0.5] and probabilities[1].isnan().all()


@pytest.mark.parametrize(("matrix_count", "row_count"), [(1, 10), (9, 1)])
def test_absolute_product_matches_torch(matrix_count, row_count):
    inputs, weights = torch.randn(2, matrix_count, row_count, 5), torch.randn(2, matrix_count, 5, 19)
    inputs[:, 0, :, 1] = 0
    assert_matches_float64(lambda kernels, *tensors: kernels.multiply_absolute(*tensors), inputs, weights)


@pytest.mark.parametrize("use_count", [1, 2])
@pytest.mark.parametrize("max_norm", [1.0, np.inf])
@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_adam_matches_torch_optimizer(backend, max_norm, use_count):
    network, outer_gradients = MLP(3, 37, 2000), {}
    reference = copy.deepcopy(network)
    arguments = list(network.parameters()), (), 0.01, max_norm
    optimizer = CpuAdam(*arguments, outer_gradients=outer_gradients) if backend == "numba" else Adam(*arguments)
    if backend == "numba":  # on a single row, the output layer's gradient stays an outer product
        install_kernels(network, CpuKernels(outer_gradients))
        network(torch.ones(1, 3)).sum().backward()
        assert outer_gradients.pop(network.output.weight) and network.output.weight.grad is None
    reference_optimizer = torch.optim.Adam(reference.parameters(), 0.01)
    for inputs, direction in zip(torch.randn(3, use_count, 1, 3), torch.randn(3, 2000)):
        optimizer.step(sum(network(row) @ direction for row in inputs).sum())
        reference_optimizer.zero_grad()
        sum(reference(row) @ direction for row in inputs).backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), max_norm)
        reference_optimizer.step()
    for parameter, mean in zip(reference.parameters(), optimizer.means, strict=True):
        expected = reference_optimizer.state[parameter]["exp_avg"]
        assert (mean - expected).norm() < 1e-4 * expected.norm()
    actual, expected = (torch.nn.utils.parameters_to_vector(x.parameters()) for x in (network, reference))
    assert (actual - expected).abs().quantile(0.999) < 1e-5  # Adam amplifies rounding where a gradient is near 0


def test_sampling_follows_probabilities():
    uniforms = np.linspace(0, 1, 1000, endpoint=False, dtype=np.float32)[None] + np.float32(5e-4)
    probabilities = np.array([[0, 0.25, 0, 0.75, 0]], np.float32)
    choices = sample_rows(probabilities, np.zeros((1, 1000), int), uniforms)
    assert np.bincount(choices[0], minlength=5).tolist() == [0, 250, 0, 750, 0]
    assert np.array_equal(
        Histories(None, (1, 1000)).sample_choices(*map(torch.tensor, (probabilities, uniforms))), choices
    )


@pytest.mark.parametrize("width", [3, 64, 150])
def test_row_index_stores_equal_rows_once_while_it_grows(width):
    rng, index = np.random.default_rng(0), UniqueRowIndex(width)
    patterns = (rng.integers(-2, 3, (300, width)) * (rng.random((300, width)) < 0.3)).astype(np.float32)
    rows, mask = patterns[rng.integers(300, size=(40, 25))] + 0, rng.random((40, 25)) < 0.9
    for _ in range(2):
        index.clear()
        row_index = np.array([index.add_rows(*pair) for pair in zip(rows, mask)])
        assert np.array_equal(index.get_rows().to_dense().numpy()[row_index], rows * mask[..., None])
        assert np.array_equal(row_index == ZERO_ROW, ~mask)
        assert index.row_count == 1 + len(np.unique(rows[mask], axis=0))


def test_kmeans_inertia_is_close_to_scikit_learn():
    rng = np.random.default_rng(0)
    positions, alive = rng.integers(18, size=(30, 60, 2)).astype(np.float32), rng.random((30, 60)) < 0.8
    ratios = []
    for points, is_alive, labels in zip(positions, alive, cluster_steps(positions, alive, 10, rng)):
        points, labels = points[is_alive], labels[is_alive]
        inertia = sum(points[labels == label].var(axis=0).sum() * (labels == label).sum() for label in set(labels))
        ratios.append(inertia / KMeans(10, n_init=10, random_state=0).fit(points).inertia_)
    assert 0.97 < np.mean(ratios) < 1.06  # scikit-learn tries several candidates per center, and gains a few percent
    three_agent_labels = cluster_steps(positions[:1], np.arange(60)[None] < 3, 10, rng)
    assert len(set(three_agent_labels[0])) == 3
