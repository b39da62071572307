import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test

import vastlib
from vastlib.config import DOMAINS, DomainSpec
from vastlib.domains import Domain, create_domain
from vastlib.domains.registry import DOMAIN_CLASSES

train = partial(vastlib.train, n=3, episodes=4, central_hidden=16, progress=False)


class MatchSign(Domain):
    """Each agent observes -1 or 1, and earns 1 for the action 0 or 1 respectively."""

    steps, action_count, observation_size, state_size = 2, 2, 1, 1

    def reset(self, rng):
        super().reset(rng)
        self.is_positive = rng.integers(2, size=self.alive.shape)

    def step(self, actions):
        rewards = (actions == self.is_positive).sum(axis=1)
        self.scores += rewards
        return rewards

    def get_observations(self):
        return (2 * self.is_positive[..., None] - 1).astype(np.float32)

    def get_states(self):
        return np.zeros((self.episodes, 1), np.float32)


def test_registry_has_every_built_in_domain():
    assert DOMAIN_CLASSES.keys() == DOMAINS.keys()


def test_subclass_named_like_a_built_in_domain_does_not_replace_it():
    custom_class = type("Squeeze", (Domain,), {})
    domain = create_domain(vastlib.Config("squeeze", n=4))
    assert not isinstance(domain, custom_class)
    assert domain.action_count == 10


def test_layouts_and_base_class_import_without_numba():
    code = "import sys; from vastlib.domains import Domain, layouts; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", DOMAIN_CLASSES)
def test_subclass_of_a_built_in_domain_passes_the_checks_unchanged(name):
    def run_one_step(domain_setting):
        domain = create_domain(vastlib.Config(domain_setting, n=4, episodes=2))
        domain.reset(np.random.default_rng(0))
        rewards = domain.step(np.ones((2, 4), int))
        return rewards, domain.scores, domain.running, domain.get_observations(), domain.get_states()

    np.testing.assert_equal(run_one_step(type("Subclass", (DOMAIN_CLASSES[name],), {})), run_one_step(name))


def test_subclass_learns_and_acts_after_loading(tmp_path):
    run = train(MatchSign, epochs=60, learning_rate=0.01, gamma=0)
    assert run.final_score > 5.5  # of 6; guessing gives 3
    run.save(tmp_path / "run.npz")
    assert vastlib.load(tmp_path / "run.npz").act({"x": [-1], "y": [1]}, greedy=True) == {"x": 0, "y": 1}


@pytest.mark.slow
def test_subclass_with_arguments_trains_in_a_sweep(tmp_path, monkeypatch, pytestconfig):
    monkeypatch.syspath_prepend(pytestconfig.rootpath)  # the worker imports this module

    class WithLength(MatchSign):
        def __init__(self, config, steps):
            super().__init__(config)
            self.steps = steps

    settings = {"domain": partial(WithLength, steps=20), "n": 3, "epochs": 2}
    (run,) = vastlib.sweep(settings, 1, runs_dir=tmp_path, progress=False)
    assert run.final_score > 6  # the maximum in two steps
    assert np.array_equal(run.scores, vastlib.train(**settings, progress=False).scores)


def test_subclass_supplies_positions_to_spatial():
    class WithPositions(MatchSign):
        domain_spec = DomainSpec("WithPositions", (3,), 2, has_positions=True)

        def reset(self, rng):
            super().reset(rng)
            self.positions = rng.random((self.episodes, self.n, 2))

    assert len(train(WithPositions, assignment="spatial", eta=1).scores) == 2


def test_parallel_env_reports_agents_that_join_and_leave():
    class Relay(MatchSign):
        def reset(self, rng):
            super().reset(rng)
            self.alive[:] = [True, False]

        def step(self, actions):
            self.alive[:] = [False, True]
            return super().step(actions)

    env = vastlib.parallel_env(Relay, n=2)
    parallel_api_test(env)
    observations, _ = env.reset(seed=0)
    assert list(observations) == ["agent_0"]
    assert np.float32([-1]) in env.observation_space("agent_0")
    assert env.step({"agent_0": 0})[2] == {"agent_0": True, "agent_1": False}
    assert env.agents == ["agent_1"]


def step_and_assign(name, value):
    """Return a `step` method that sets the attribute `name` to `value`."""

    def step(self, actions):
        setattr(self, name, value)
        return np.zeros(self.episodes)

    return step


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"__init__": lambda *_: None}, r"__init__ must call super\(\).__init__"),
        ({"reset": lambda *_: None}, r"reset must call super\(\).reset"),
        ({"state_size": property()}, "state_size must be a positive integer; got None"),
        ({"steps": 2.5}, "steps must be a positive integer; got 2.5"),
        ({"action_count": 0}, "action_count must be a positive integer; got 0"),
        ({"one_hot": True}, "observation_size must be n=3"),
        ({"domain_spec": DomainSpec("Invalid", (3,), 1, False, True)}, "steps must be 1"),
        ({"domain_spec": DomainSpec("Invalid", (3,), 1, True)}, r"positions must .* 3, 2\).*got NoneType"),
        ({"observation_size": 2}, r"get_observations\(\) must .* 3, 2\).*got shape \(\d, 3, 1\)"),
        ({"get_states": lambda self: np.zeros((self.episodes, 1))}, "dtype float32; got .* dtype float64"),
        ({"get_states": lambda self: np.full((self.episodes, 1), np.nan, np.float32)}, "must be finite"),
        (
            {"constant_state": True, "get_states": lambda self: self.rng.random((self.episodes, 1), np.float32)},
            "constant_state is True",
        ),
        ({"step": lambda self, actions: actions}, r"step\(\) must .* got shape \(\d, 3\)"),
        ({"step": lambda *_: None}, r"step\(\) must .* got NoneType"),
        ({"step": step_and_assign("alive", np.ones(3, bool))}, r"alive must .* got shape \(3,\)"),
        ({"step": step_and_assign("running", True)}, "running must .* got bool"),
    ],
)
def test_invalid_subclass_raises_a_specific_error_and_is_closed(attributes, message):
    closed = []
    domain_class = type("Invalid", (MatchSign,), attributes | {"close": lambda self: closed.append(self)})
    with pytest.raises(ValueError, match=rf"Invalid\..*{message}") as _exception_info:
        train(domain_class, epochs=1)
    assert closed


def test_episode_cannot_restart_before_reset():
    class Restarting(MatchSign):
        def step(self, actions):
            self.running[0] = not self.running[0]
            return super().step(actions)

    with pytest.raises(ValueError, match="running must stay False"):
        train(Restarting, epochs=1)
