"""A seed in a batch against that seed alone, and the padded batches of the device engine against the CPU's."""

import numpy as np
import pytest
import torch

from vastlib import Config
from vastlib.backends.cuda.domains import DEVICE_DOMAIN_CLASSES
from vastlib.backends.cuda.generator import SeedBatchGenerator
from vastlib.config import OPERATORS, VARIANTS
from vastlib.training.engines import DeviceEngine, HostEngine
from vastlib.training.loop import Training
from vastlib.training.process import use_training_settings

SMALL = {"n": 6, "eta": 0.5, "epochs": 2, "episodes": 3, "agent_hidden": 8, "central_hidden": 8}
A2C_METHODS = [
    *({"method": method} for method in OPERATORS),
    *({"operator": operator} for operator in OPERATORS),
    *({"assignment": assignment} for assignment in ("random", "fixed", "synergy")),
]
PPO_METHODS = [{"method": "ippo"}, {"method": "mappo"}, {"method": "qmix", "learner": "ppo"}, {"learner": "ppo"}]
METHODS = [method | {"variant": variant} for method in A2C_METHODS for variant in VARIANTS] + PPO_METHODS
OTHER_SETTINGS = [
    {"domain": "warehouse", "variant": "released", "history": 2},
    {"history": 3, "trace_decay": 0.5},
    {"domain": "squeeze", "mu": 20, "history": 2},
    {"domain": "squeeze", "mu": 20, "method": "qmix"},
    {"domain": "squeeze", "mu": 20, "method": "mappo"},
    {"domain": "planted", "assignment": "synergy"},
]


def train_seeds(config, seeds, engine_class=None):
    training = Training(config, seeds, engine_class)
    training.run()
    return training


def get_results(training, seed_index):
    series = {name: torch.tensor(values[:, seed_index]) for name, values in training.series.items()}
    return series | training.get_weights(seed_index)


@pytest.mark.parametrize("settings", METHODS, ids=str)
def test_cpu_batch_equals_single_seed_bit_for_bit(settings):
    config = Config("squeeze", **SMALL | {"n": 21, "mu": 60, "episodes": 10, "epochs": 3} | settings)
    batch, single = train_seeds(config, [3, 7, 1]), train_seeds(config, [7])
    torch.testing.assert_close(get_results(batch, 1), get_results(single, 0), atol=0, rtol=0)
    torch.testing.assert_close(batch.get_moments(1), single.get_moments(0), atol=0, rtol=0)
    assert not np.array_equal(batch.series["scores"][:, 0], batch.series["scores"][:, 1])


@pytest.mark.parametrize("settings", METHODS + OTHER_SETTINGS, ids=str)
def test_device_batch_equals_single_seed_to_rounding(settings, device):
    config = Config(**{"domain": "battle", "device": device} | SMALL | settings)
    batch, single = (train_seeds(config, seeds, DeviceEngine) for seeds in ([3, 7], [7]))
    actual, expected = get_results(batch, 1), get_results(single, 0)
    if config.assignment == "synergy":  # centering cancels this bias, so that Adam follows rounding errors there
        del actual["strategy.output.bias"], expected["strategy.output.bias"]
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-4)  # one step moves a weight by 1e-3
    assert not torch.equal(batch.get_weights(0)["policy.output.bias"], actual["policy.output.bias"])


@pytest.mark.parametrize(
    ("domain", "engine_class"), [("squeeze", HostEngine), ("squeeze", DeviceEngine), ("battle", DeviceEngine)]
)
def test_non_finite_loss_fails_only_its_seed(domain, engine_class, device):
    config = Config(domain, device=device, **SMALL | {"epochs": 4})
    expected, training = train_seeds(config, [0, 1, 2], engine_class), Training(config, [0, 1, 2], engine_class)
    training.get_weights(1)["q.output.bias"].fill_(torch.inf)
    training.run()
    assert list(training.failures) == [1]
    assert str(training.failures[1]) == "Training stopped in epoch 1: the critic loss is nan."
    for index in (0, 2):
        torch.testing.assert_close(get_results(training, index), get_results(expected, index), atol=0, rtol=0)


@pytest.mark.parametrize("settings", [{"variant": "released"}, {"learner": "ppo"}], ids=str)
def test_device_batch_resumes_bit_for_bit(settings, device):
    config, seeds = Config("battle", device=device, **SMALL | {"epochs": 6} | settings), [4, 5]
    whole, resumed = (Training(config, seeds, DeviceEngine) for _ in range(2))

    def copy_state():
        if whole.completed_epochs == 3:
            resumed.completed_epochs = 3
            for index in range(2):
                state = whole.get_weights(index) | whole.get_moments(index)
                resumed.load_state({key: tensor.numpy(force=True) for key, tensor in state.items()}, index)

    whole.run(copy_state)
    resumed.run()
    assert np.array_equal(whole.series["scores"][3:], resumed.series["scores"][3:])
    torch.testing.assert_close(resumed.get_weights(1), whole.get_weights(1), atol=0, rtol=0)


class DeviceEpisodes:
    """Serves the device engine's first epoch to the host engine, as both its domain and its generator."""

    def __init__(self, config):
        self.domain, self.rng = DEVICE_DOMAIN_CLASSES[config.domain](config, 1, "cpu"), SeedBatchGenerator([0], "cpu")
        self.steps, self.action_count = self.domain.steps, self.domain.action_count
        self.alive, self.running, self.scores = (
            tensor[0].numpy() for tensor in (self.domain.alive, self.domain.running, self.domain.scores)
        )

    def reset(self, rng):
        self.domain.reset(self.rng)
        uniforms = self.rng.random((1, len(self.running), self.steps, self.domain.n), "float32")[0]
        self.action_uniforms = iter(uniforms.transpose(0, 1).contiguous().numpy())

    def random(self, size, dtype):
        return next(self.action_uniforms)

    def step(self, actions):
        return self.domain.step(torch.tensor(actions)[None], self.rng)[0].numpy()

    def get_observations(self):
        self.domain.write_observations(out := torch.empty(1, *self.alive.shape, self.domain.observation_size))
        return out[0].numpy()

    def get_states(self):
        self.domain.write_states(out := torch.empty(1, len(self.running), self.domain.state_size))
        return out[0].numpy()


class StepGenerator:
    """Gives each real step the same numbers, whether or not the batch has a seed axis and padding."""

    def __init__(self, step_mask):
        self.is_real = step_mask[0].cpu().numpy() > 0

    def random(self, size, dtype):
        uniforms = np.random.default_rng(0).random((len(self.is_real), size[-1]), dtype)
        return uniforms[None] if len(size) == 3 else uniforms[self.is_real]

    def integers(self, high, size):
        return (high * self.random(size, "float64")).astype(np.int64)

    def permutation(self, count):
        return np.arange(count)


@pytest.mark.parametrize("settings", METHODS + OTHER_SETTINGS, ids=str)
def test_device_engine_learns_what_host_engine_learns(settings, device):
    settings = {"domain": "battle"} | SMALL | settings
    if "learner" in settings or settings.get("method", "").endswith("ppo"):
        settings |= {"minibatches": 1}  # the order of the steps then has no effect
    config = Config(**settings)
    host = Training(config, engine_class=HostEngine).engine
    dense = Training(Config(**settings, device=device), engine_class=DeviceEngine).engine
    with use_training_settings(device):
        scores, episodes = dense.collect_rollouts(0), DeviceEpisodes(config)
        host.collector.domain, host.collector.domains = episodes, [episodes]
        host.batch, host_scores = host.collector.collect_batch(episodes)
        assert host_scores.mean() == pytest.approx(scores[0])

        host.rng, dense.rng = StepGenerator(dense.batch.step_mask), StepGenerator(dense.batch.step_mask)
        dense.rng.permutation = lambda count: np.arange(count)[None]
        expected, actual = host.update_networks(), dense.update_networks()
    torch.testing.assert_close({name: x.reshape(()) for name, x in actual.items()}, expected, rtol=1e-4, atol=1e-5)
    for group, optimizer in host.optimizers.items():  # Adam's first moments are the clipped gradients
        expected, actual = (
            torch.cat([mean.flatten().cpu() for mean in means])
            for means in (optimizer.means, dense.optimizers[group].means)
        )
        assert (actual - expected).norm() < 2e-4 * expected.norm(), group
