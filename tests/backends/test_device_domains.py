"""The seed-batched domains and their random generator, on the CPU and on a GPU if there is one."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from domain_references import (
    EPISODE_STATISTICS,
    SCENES,
    assert_statistics_match,
    get_action_pool,
    get_expected_arrays,
    load_scene,
)
from scipy import stats

from vastlib import Config
from vastlib.backends.cuda.domains import DEVICE_DOMAIN_CLASSES
from vastlib.backends.cuda.generator import SeedBatchGenerator, compute_splitmix64
from vastlib.domains import create_domain

INSTANCES = [("warehouse", 8), ("battle", 6), ("squeeze", 100), ("planted", 7)]
requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def create_generator(seeds, device, epoch=0):
    generator = SeedBatchGenerator(seeds, device)
    generator.start_epoch(torch.tensor(epoch, device=device))
    return generator


def start_domain(config, seeds, device):
    domain, generator = (
        DEVICE_DOMAIN_CLASSES[config.domain](config, len(seeds), device),
        create_generator(seeds, device),
    )
    domain.reset(generator)
    return domain, generator


def read_outputs(domain):
    """Return the observations and states, written into strided views of buffers that are filled with NaN."""
    seed_count, episode_count, agent_count = domain.alive.shape
    shapes = (agent_count, domain.observation_size), (domain.state_size,)
    observations, states = (
        torch.full((seed_count, episode_count, 2, *shape), torch.nan, device=domain.alive.device)[:, :, 1]
        for shape in shapes
    )
    if domain.one_hot:
        observations.zero_()
    else:
        domain.write_observations(observations)
    domain.write_states(states)
    return observations, states


def run_episodes(domain, generator):
    """Return all outputs of a batch of episodes with random actions, of shape (seeds, values)."""
    domain.reset(generator)
    outputs = []
    for _ in range(domain.steps):
        outputs += read_outputs(domain)
        outputs.append(domain.step(generator.integers(domain.action_count, domain.alive.shape), generator))
    return torch.cat([output.flatten(1).double() for output in [*outputs, domain.scores, domain.alive]], dim=1)


@pytest.mark.slow
def test_observations_and_states_match_the_authors(device):
    for scene in SCENES:
        domain, _ = start_domain(Config(scene["domain"], scene["n"], episodes=1), [0], device)
        if domain.one_hot:
            continue
        for name, array in load_scene(scene).items():
            getattr(domain, name)[0, 0] = torch.from_numpy(array)
        domain.update_grids()
        for actual, expected in zip(read_outputs(domain), get_expected_arrays(scene)):
            np.testing.assert_allclose(actual[0, 0].cpu(), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("row", EPISODE_STATISTICS[:2] + EPISODE_STATISTICS[6:8], ids=lambda row: row["domain"])
def test_episode_statistics_match_the_authors(row, device):
    config = Config(row["domain"], row["n"], variant="released", episodes=10)
    domain, generator = start_domain(config, range(60), device)
    action_pool = torch.from_numpy(get_action_pool(row)).to(device)
    rewards, lengths = torch.zeros_like(domain.scores), torch.zeros_like(domain.scores)
    for _ in range(domain.steps):
        lengths += domain.running
        actions = action_pool[generator.integers(len(action_pool), domain.alive.shape)]
        rewards += domain.step(actions, generator)
    assert_statistics_match(row, *(values.flatten().cpu().numpy() for values in (rewards, domain.scores, lengths)))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "n"), INSTANCES)
def test_each_step_equals_the_cpu_domain_on_the_same_uniforms(name, n, device):
    domain, generator = start_domain(Config(name, n, episodes=8), [3, 4], device)
    expected = create_domain(Config(name, n, episodes=16))
    expected.reset(np.random.default_rng(0))

    def to_numpy(tensor):
        return tensor.flatten(0, 1).cpu().numpy()

    for attribute in {"warehouse": ("positions", "items"), "planted": ("jobs",)}.get(name, ()):
        getattr(expected, attribute)[:] = to_numpy(getattr(domain, attribute))
    if name == "warehouse":  # so that random actions complete orders
        domain.items[:, :, ::2] = expected.items[:, ::2] = 0
    # The CPU domain draws only for its running episodes.
    replica_generator = create_generator([3, 4], device)
    expected.rng = SimpleNamespace(
        random=lambda size: to_numpy(replica_generator.random((2, 8, *size[1:])))[expected.running]
    )
    generator, rng = create_generator([3, 4], device), np.random.default_rng(1)
    for _ in range(domain.steps):
        observations, states = map(to_numpy, read_outputs(domain))
        if not domain.one_hot:
            is_acting = expected.alive & expected.running[:, None]
            np.testing.assert_array_equal(observations, expected.get_observations() * is_acting[..., None])
        np.testing.assert_allclose(states, expected.get_states(), rtol=1e-6)
        actions = torch.from_numpy(rng.integers(domain.action_count, size=domain.alive.shape)).to(device)
        rewards = domain.step(actions, generator)
        np.testing.assert_allclose(to_numpy(rewards), expected.step(to_numpy(actions)), rtol=1e-12)
        for attribute in ("alive", "running", "scores"):
            np.testing.assert_allclose(to_numpy(getattr(domain, attribute)), getattr(expected, attribute), rtol=1e-12)
    assert expected.scores.any()
    assert name == "warehouse" or not expected.running.all()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "n"), INSTANCES[1:])
def test_finished_episodes_give_zeros_and_keep_their_scores(name, n, device):
    domain, generator = start_domain(Config(name, n, episodes=8), [0], device)
    run_episodes(domain, generator)
    is_finished, scores = ~domain.running, domain.scores.clone()
    rewards = domain.step(torch.ones_like(domain.alive, dtype=torch.int64), generator)
    assert scores[is_finished].any()
    assert torch.equal(domain.scores[is_finished], scores[is_finished])
    assert not any(output[is_finished].any() for output in (rewards, *read_outputs(domain)[:-1]))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "n"), INSTANCES)
def test_seed_alone_equals_seed_in_batch(name, n, device):
    config = Config(name, n, episodes=3)
    batch, alone = (run_episodes(*start_domain(config, seeds, device)) for seeds in ([5, 7, 9], [7]))
    assert torch.equal(batch[1], alone[0])
    assert not torch.equal(batch[0], batch[1])


@requires_gpu
@pytest.mark.parametrize(("name", "n"), INSTANCES)
def test_graph_replay_equals_the_cpu_in_each_epoch(name, n):
    config, seeds, epoch = Config(name, n, episodes=3), [5, 7], torch.tensor(0, device="cuda")
    domain, generator = start_domain(config, seeds, "cuda")
    run_episodes(domain, generator)  # compiles the kernels
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        generator.start_epoch(epoch)
        outputs = run_episodes(domain, generator)
    for epoch_index in (1, 2):
        epoch.fill_(epoch_index)
        graph.replay()
        expected = run_episodes(start_domain(config, seeds, "cpu")[0], create_generator(seeds, "cpu", epoch_index))
        torch.testing.assert_close(outputs.cpu(), expected, rtol=1e-12 if name == "squeeze" else 0, atol=0)


def test_mixer_matches_the_published_splitmix64_outputs():
    expected = [
        6457827717110365317,
        3203168211198807973,
        9817491932198370423,
    ]  # the reference outputs for the seed 1234567
    assert [compute_splitmix64(1234567, index) for index in range(3)] == expected


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_numbers_are_uniform_and_independent_across_seeds_epochs_draws_and_positions(dtype, device):
    generators = [create_generator([0, 1, 2**70], device, epoch) for epoch in range(3)]
    draws = torch.cat([generator.random((3, 10_001), dtype) for generator in generators for _ in range(3)]).cpu()
    assert draws.dtype == getattr(torch, dtype)
    assert draws.min() >= 0 and draws.max() < 1
    assert stats.kstest(draws.flatten(), "uniform").pvalue > 0.001
    correlations = np.corrcoef(torch.cat([draws[:, 1:], draws[:, :-1]]))
    assert np.abs(correlations - np.eye(len(correlations))).max() < 4.5 / np.sqrt(10_000)


def test_integers_are_uniform_below_high(device):
    counts = create_generator([0, 1], device).integers(7, (2, 100, 100)).flatten().bincount().cpu()
    assert len(counts) == 7
    assert stats.chisquare(counts).pvalue > 0.001


def test_draws_read_the_epoch_tensor_and_are_the_same_on_each_device(device):
    generator, epoch = SeedBatchGenerator([4], device), torch.tensor(0, device=device)
    generator.random((1, 5))
    generator.start_epoch(epoch)
    epoch += 3
    assert torch.equal(generator.random((1, 2, 300)).cpu(), create_generator([4], "cpu", 3).random((1, 2, 300)))


def test_invalid_draws_raise_errors():
    generator = SeedBatchGenerator([0, 1], "cpu")
    with pytest.raises(ValueError, match=r"number of seeds, 2; got size=\(3, 4\)"):
        generator.random((3, 4))
    with pytest.raises(ValueError, match="dtype must be"):
        generator.random((2,), "float16")
    with pytest.raises(ValueError, match="high must be"):
        generator.integers(0, (2,))
