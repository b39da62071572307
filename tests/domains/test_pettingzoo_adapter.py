import math
import random
import statistics
from contextlib import nullcontext
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from environments import Echo, Mixed, make_echo_class
from gymnasium import spaces
from pettingzoo.utils import BaseParallelWrapper, parallel_to_aec

import vastlib
from vastlib.domains import create_domain

train = partial(vastlib.train, progress=False, learning_rate=0.01, gamma=0.3, central_hidden=16)
STAGGERED = {("red", 0): (0, 3), 7: (0, 6), frozenset("x"): (2, 5), None: (4, 6)}


def start_domain(make_env, **settings):
    domain = create_domain(vastlib.Config(make_env, episodes=2, **settings))
    domain.reset(np.random.default_rng(0))
    return domain


def step_domain(domain):
    return domain.step(np.zeros((domain.episodes, domain.n), int))


def compute_accuracy(run, env, greedy=True):
    """Return the fraction of right answers in five episodes."""
    all_rewards = []
    for seed in range(5):
        run.reset(seed, env if object in map(type, env.lifetimes) else None)  # such names cannot be stored
        observations, infos = env.reset(seed=seed)
        while env.agents:
            observations, rewards, _, _, infos = env.step(run.act(observations, infos, greedy=greedy))
            all_rewards += rewards.values()
    return np.mean(all_rewards)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make_env", "settings"),
    [
        (Echo, {}),
        (partial(Echo, start=5, masks="observation"), {"method": "qtran"}),
        (partial(Echo, masks="infos"), {"method": "il", "il_critic": "released"}),
        (partial(Echo, STAGGERED), {"method": "qmix"}),
        (partial(Echo, STAGGERED, has_possible_agents=False), {"method": "vdn", "n": 3}),
        (partial(Echo, STAGGERED, delay=1), {"method": "il", "history": 2}),
        (lambda: Echo({object(): (0, 4), object(): (0, 4)}), {"assignment": "random"}),
        (partial(Echo, STAGGERED, masks="infos"), {"method": "mappo"}),
        (partial(Echo, STAGGERED), {"method": "ippo"}),
        (partial(Echo, masks="observation"), {"learner": "ppo"}),
        (Mixed, {"eta": 0.5, "learning_rate": 0.003, "epochs": 80}),
    ],
)
def test_policy_learns_and_acts_equally_after_loading(make_env, settings, tmp_path):
    run = train(make_env, **{"epochs": 25} | settings)
    accuracy = compute_accuracy(run, make_env())
    assert accuracy > 0.85  # guessing gives at most 0.5; without an entropy bonus, one answer may stay wrong
    run.save(tmp_path / "run.npz")
    loaded = vastlib.load(tmp_path / "run.npz")
    assert compute_accuracy(loaded, make_env()) == accuracy
    assert compute_accuracy(loaded, make_env(), greedy=False) == compute_accuracy(run, make_env(), greedy=False) > 0.8


def test_different_spaces_share_one_padded_vector():
    class ConstantCue(Mixed):
        def encode_cue(self, agent, cue):
            return super().encode_cue(agent, 2)

    vectors = start_domain(ConstantCue).get_observations()[0]
    assert vectors.shape == (3, 18 + 3 + 6)  # observation, agent type, action mask
    expected = [[2, 18, 24, 25, 26], [12, 13, 14, 15, 16, 17, 19], [0, 3, 20, 25, 26]]
    assert [np.flatnonzero(vector == 1).tolist() for vector in vectors] == expected


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Discrete(4, start=-1), 2),
        *[(spaces.MultiDiscrete([3, 2], dtype), [1, 1]) for dtype in (np.int8, np.uint8, np.int32, np.uint64)],
        (spaces.MultiDiscrete([[2], [3]], np.int16, start=[[5], [-1]]), [[6], [-1]]),
        (spaces.MultiBinary([1, 3]), [[0, 1, 1]]),
        (spaces.Box(-1, 1, (2,), np.int8), [0, -1]),
    ],
)
def test_action_index_is_decoded_into_the_space(space, expected):
    actions = []

    def record_action(self, agent, action):
        actions.append(action)
        return 0

    domain = start_domain(make_echo_class(action_space=lambda *_: space, decode_action=record_action))
    domain.step(np.full((2, 2), 3))
    assert actions[0] in space
    assert np.array_equal(actions[0], expected)


class ConstantRewards(Echo):
    """The first agent earns 1 and the second 3, each passed through `convert`."""

    def __init__(self, lifetimes=None, convert=int):
        super().__init__(lifetimes or {10: (0, 2), 20: (0, 3)})
        self.convert = convert

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        values = dict(zip(self.possible_agents, (1, 3)))
        return observations, {agent: self.convert(values[agent]) for agent in rewards}, *rest


@pytest.mark.parametrize(
    ("team_reward", "expected"),
    [
        *[(mean, 2 + 2 + 3) for mean in ("mean", np.mean, np.median, statistics.mean, partial(np.mean, axis=0))],
        *[(total, 4 + 4 + 3) for total in ("SUM", sum, np.sum, math.fsum)],
        (max, 3 + 3 + 3),
        (min, 1 + 1 + 3),
        (lambda rewards: min(rewards.values()), 1 + 1 + 3),
        (lambda rewards: sum(rewards[agent] for agent in rewards if agent < 15), 1 + 1),
        (lambda rewards: sum(dict(rewards).values()), 4 + 4 + 3),
        (lambda rewards: len(rewards), 2 + 2 + 1),
    ],
)
def test_score_is_the_total_team_reward(team_reward, expected):
    domain = start_domain(ConstantRewards, team_reward=team_reward)
    assert sum(step_domain(domain) for _ in range(3)).tolist() == domain.scores.tolist() == [expected] * 2


@pytest.mark.parametrize("names", [(10, 20), ("1", "2"), ((1,), (2,))])
@pytest.mark.parametrize("reduce", [sum, max, np.sum, np.mean, statistics.mean])
def test_function_that_reduces_agent_names_is_refused(names, reduce):
    domain = start_domain(partial(Echo, dict.fromkeys(names, (0, 2))), team_reward=lambda rewards: reduce(rewards))
    with pytest.raises(TypeError, match="Use its values"):
        step_domain(domain)


@pytest.mark.parametrize("team_reward", ["sum", np.sum, lambda rewards: sum(rewards.values())])
@pytest.mark.parametrize("convert", [np.atleast_1d, np.atleast_2d, np.asarray, np.float32, torch.tensor])
def test_reward_may_be_an_array_with_one_element(convert, team_reward):
    domain = start_domain(partial(ConstantRewards, convert=convert), team_reward=team_reward)
    assert step_domain(domain).tolist() == [4, 4]


def test_sum_of_small_integer_rewards_does_not_overflow():
    domain = start_domain(partial(ConstantRewards, convert=lambda reward: np.uint8(80 * reward)), team_reward="sum")
    assert step_domain(domain).tolist() == [320, 320]


def test_endless_episode_is_truncated():
    with pytest.warns(UserWarning, match="max_steps=7"):
        assert train(partial(ConstantRewards, {"a": (0, np.inf)}), epochs=1, max_steps=7).scores == [7]


@pytest.mark.parametrize(
    ("get_state", "state_space", "expected"),
    [
        (lambda env: np.full((2, 2), env.time), None, [1, 1, 1, 1]),
        (lambda env: torch.full((2,), env.time), None, [1, 1]),
        (lambda env: {"y": (np.ones(2), {"z": 5}), "x": env.time}, None, [1, 1, 1, 5]),
        (lambda env: [[env.time], [2, 3]], None, [1, 2, 3]),
        (lambda env: dict.fromkeys(env.agents, 7), None, [0, 7]),
        (lambda env: {"time": env.time}, spaces.Dict(time=spaces.Discrete(3)), [0, 1, 0]),
    ],
)
def test_state_is_flattened(get_state, state_space, expected):
    env_class = make_echo_class(state=get_state, **{"state_space": state_space} if state_space else {})
    domain = start_domain(partial(env_class, {"a": (0, 1), "b": (0, 2)}))
    step_domain(domain)
    assert domain.get_states().tolist() == [expected] * 2


@pytest.mark.parametrize("has_metadata", [True, False])
def test_default_state_is_all_observations(has_metadata):
    def make_env():
        env = Echo()
        if not has_metadata:
            del env.metadata
        return BaseParallelWrapper(env)

    domain = start_domain(make_env)
    assert np.array_equal(domain.get_states(), domain.get_observations().reshape(2, -1))


def test_positions_follow_the_order_of_possible_agents():
    domain = start_domain(Echo, assignment="spatial", positions=lambda env: {"b": (3, 4), "a": (env.time, 2)})
    step_domain(domain)
    assert domain.positions.tolist() == [[[1, 2], [3, 4]]] * 2


class GymnasiumEcho(Echo, gymnasium.Env):
    pass


class ArrayAgents(Echo):
    """Holds its agents in numpy arrays, and has `possible_agents` only after a reset."""

    def __init__(self):
        super().__init__(has_possible_agents=False)

    def draw_observations(self, previous_agents):
        result = super().draw_observations(previous_agents)
        self.agents, self.possible_agents = np.array(self.agents), np.array(["a", "b"])
        return result


@pytest.mark.parametrize("make_env", [GymnasiumEcho, ArrayAgents])
def test_equivalent_environment_gives_equal_scores(make_env):
    assert np.array_equal(train(make_env, n=2, epochs=2).scores, train(Echo, epochs=2).scores)


def test_seed_fixes_an_environment_that_uses_global_generators():
    class GloballySeeded(Echo):
        def reset(self, seed=None, options=None):
            return super().reset(random.randrange(99) + np.random.randint(99))  # noqa: NPY002

    assert np.array_equal(train(GloballySeeded, epochs=3).scores, train(GloballySeeded, epochs=3).scores)


def get_box_space(self, agent):
    return spaces.Box(0, 1, (1,))


SHARED_ENV = Echo()


@pytest.mark.parametrize(
    ("make_env", "settings", "message"),
    [
        (Echo, {"n": 1}, "n is 1, but the environment has 2 possible_agents"),
        (Echo, {"n": 3}, "n is 3, but the environment has 2 possible_agents"),
        (make_echo_class(possible_agents=property(lambda _: ["a"], lambda *_: None)), {}, "not in its possible_agents"),
        (make_echo_class(action_space=get_box_space), {}, "needs discrete actions"),
        (lambda: parallel_to_aec(vastlib.parallel_env("planted")), {}, "turn-based.*parallel_env"),
        (Echo, {"assignment": "spatial"}, "positions="),
        (Echo, {"assignment": "spatial", "positions": lambda env: {}}, "each agent's"),
        (Echo, {"team_reward": lambda rewards: np.nan}, "reward at step 1 is nan"),
        (partial(ConstantRewards, convert=lambda reward: [reward, 0]), {}, r"one number; got \[1, 0\]"),
        (
            make_echo_class(observation_space=get_box_space, encode_cue=lambda *_: [np.inf]),
            {},
            "observation of agent 'a' at step 0 is not finite",
        ),
        (make_echo_class(encode_cue=lambda *_: -1), {}, "observation of agent 'a' does not match its space"),
        (make_echo_class(observation_space=lambda *_: spaces.Text(3)), {}, "unsupported space Text"),
        (make_echo_class(state=lambda env: {env.time: 0}), {}, r"state\(\) at step 1.*entries \[1\]"),
        (make_echo_class(state=lambda env: [0] * (env.time + 1)), {}, r"state\(\) at step 1"),
        (make_echo_class(state=lambda env: env.misspelt), {}, "misspelt"),
        (partial(Echo, has_possible_agents=False), {}, "no possible_agents"),
        (partial(Echo, STAGGERED, has_possible_agents=False), {"n": 2}, "Increase n"),
        (lambda: SHARED_ENV, {}, "same environment twice"),
        (SHARED_ENV, {}, "domain must be a function"),
        (lambda: gymnasium.make("CartPole-v1"), {"n": 1}, "must return a PettingZoo ParallelEnv"),
        (dict, {}, "must return a PettingZoo ParallelEnv"),
    ],
)
def test_invalid_environment_raises_a_specific_error(make_env, settings, message):
    with pytest.raises((ValueError, TypeError, AttributeError), match=message):
        train(make_env, epochs=1, **settings)


@pytest.mark.parametrize(
    ("attributes", "settings", "is_valid"),
    [
        ({}, {}, True),
        ({}, {"n": 3}, False),
        ({"action_space": get_box_space}, {}, False),
        ({"step": None}, {}, False),
        ({"encode_cue": lambda *_: -1}, {}, False),
        ({}, {"team_reward": lambda rewards: np.nan}, False),
    ],
)
def test_each_environment_is_closed_once(attributes, settings, is_valid):
    created, closed = [], []
    env_class = make_echo_class(close=lambda env: closed.append(env), **attributes)

    def make_env():
        created.append(env_class())
        return created[-1]

    # The exception's traceback keeps the domain alive, so garbage collection cannot close it.
    with nullcontext() if is_valid else pytest.raises((ValueError, TypeError)) as _exception_info:
        domain = start_domain(make_env, **settings)
        step_domain(domain)
        domain.close()
        domain.close()
    assert created
    assert sorted(map(id, closed)) == sorted(map(id, created))
