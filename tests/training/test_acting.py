from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from environments import Echo, make_echo_class
from gymnasium import spaces

import vastlib
from vastlib.domains.adapters.space_encoder import SpaceEncoder

train = partial(vastlib.train, epochs=1, episodes=2, method="vdn", progress=False)


def save_and_load(run, directory):
    run.save(directory / "run.npz")
    return vastlib.load(directory / "run.npz")


@pytest.mark.parametrize("has_possible_agents", [True, False])
def test_only_the_active_agents_of_env_get_actions(has_possible_agents):
    make_env = partial(Echo, {"a": (0, 1), "b": (0, 3), "c": (2, 3)}, has_possible_agents=has_possible_agents)
    run, env, acting_agents = train(make_env, n=3, history=2), make_env(), []
    observations, infos = env.reset(seed=0)
    run.reset(env=env)
    while env.agents:
        actions = run.act(observations, infos)
        acting_agents.append(list(actions))
        observations, _, _, _, infos = env.step(actions)
    assert acting_agents == [["a", "b"], ["b"], ["b", "c"]]


def test_terminated_agent_of_a_built_in_domain_gets_no_action():
    run, env = train("planted", n=4), vastlib.parallel_env("planted", n=4)
    observations, _ = env.reset()
    run.reset(env=env)
    env.agents.remove("agent_1")
    assert list(run.act(observations)) == ["agent_0", "agent_2", "agent_3"]
    with pytest.raises(ValueError, match=r"'agent_0' must have the shape \(8,\)"):
        run.act({"agent_0": np.zeros(9)})


def test_unknown_agent_is_refused_unless_env_describes_it():
    run, env = train(Echo), Echo({"a": (0, 2), "new": (0, 2)})
    observations, infos = env.reset()
    with pytest.raises(ValueError, match=r"key 'new'.*run.reset\(env=env\)"):
        run.act(observations, infos)
    run.reset(env=env)
    assert list(run.act(observations, infos)) == ["a", "new"]


@pytest.mark.parametrize(("key", "has_possible_agents"), [("global", True), ("common", False)])
def test_key_that_was_no_agent_in_training_gets_no_action(key, has_possible_agents, tmp_path):
    def draw_observations(self, previous_agents):
        observations, infos = Echo.draw_observations(self, previous_agents)
        return observations | {key: 0}, infos

    make_env = partial(make_echo_class(draw_observations=draw_observations), has_possible_agents=has_possible_agents)
    run = save_and_load(train(make_env, n=2), tmp_path)
    assert list(run.act(make_env().reset()[0])) == ["a", "b"]


@pytest.mark.parametrize(
    ("plain_names", "numpy_names"),
    [
        (["a", "it's", "c", 3], [np.str_("a"), np.str_("it's"), "c", np.int32(3)]),
        ([("a", 0), ("a", 1)], [(np.str_("a"), np.int64(0)), ("a", np.uint8(1))]),
    ],
)
def test_numpy_names_equal_plain_names(plain_names, numpy_names, tmp_path):
    for training_names, acting_names in [(plain_names, numpy_names), (numpy_names, plain_names)]:
        run = save_and_load(train(partial(Echo, dict.fromkeys(training_names, (0, 2)))), tmp_path)
        assert list(run.act(dict.fromkeys(acting_names, 0))) == plain_names


def test_action_dtype_is_stored(tmp_path):
    space = spaces.MultiDiscrete([3, 2], np.uint8)
    run = train(make_echo_class(action_space=lambda *_: space, decode_action=lambda *_: 0))
    assert save_and_load(run, tmp_path).act({"a": 0})["a"].dtype == np.uint8


def test_samples_follow_the_masked_policy():
    run = train(partial(Echo, masks="infos", has_possible_agents=False), n=2)
    with pytest.raises(ValueError, match="masks in infos"):
        run.act({"a": 0})
    agents = range(4000)
    run.reset(seed=0)
    counts = Counter(run.act(dict.fromkeys(agents, 0), {a: {"action_mask": [0, 1, 1, 0]} for a in agents}).values())
    assert set(counts) == {1, 2}
    expected = run.policy(torch.tensor([1.0, 0, 0, 1, 0, 0, 1]))[1].item()
    assert counts[1] / len(agents) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("passes_env", [True, False])
def test_file_of_format_1_acts(passes_env):
    run, env = vastlib.load(Path(__file__).parents[1] / "storage/format1/saved_echo.npz"), Echo(masks="infos")
    observations, infos = env.reset(seed=0)
    run.reset(0, env if passes_env else None)
    all_actions = []
    while env.agents:
        actions = run.act(observations, infos)
        all_actions += actions.values()
        observations, _, _, _, infos = env.step(actions)
    assert all_actions == [2, 1, 0, 0, 0, 0, 0, 0, 0, 2]  # from the release that wrote the file


def test_numpy_names_in_an_older_file_are_normalised():
    agent_type = {"count": 2, "observation": {"size": 1}}
    encoder = SpaceEncoder.from_dict({"kinds": [agent_type], "roster": {"np.str_('a')": 0}, "masks_in_infos": False})
    assert encoder.type_indices == {"'a'": 0}
