"""The built-in domains on the CPU."""

import numpy as np
import pytest
from domain_references import (
    EPISODE_STATISTICS,
    SCENES,
    assert_statistics_match,
    get_action_pool,
    get_expected_arrays,
    load_scene,
)
from pettingzoo.test import parallel_api_test, parallel_seed_test, state_test
from pettingzoo.utils import parallel_to_aec

import vastlib
from vastlib import Config, domains


def start_domain(name, n, **settings):
    domain = domains.create_domain(Config(name, n, **{"episodes": 1} | settings))
    domain.reset(np.random.default_rng(0))
    return domain


@pytest.mark.parametrize("scene", SCENES, ids=lambda scene: f"{scene['domain']}{scene['n']}")
def test_observations_and_state_match_the_authors(scene):
    domain = start_domain(scene["domain"], scene["n"], variant="released")
    for name, array in load_scene(scene).items():
        getattr(domain, name)[0] = array
    observations, state = get_expected_arrays(scene)
    np.testing.assert_allclose(domain.get_observations()[0] * domain.alive[0, :, None], observations, atol=1e-5)
    np.testing.assert_allclose(domain.get_states()[0], state, atol=1e-5)


@pytest.mark.parametrize(
    "row", EPISODE_STATISTICS, ids=lambda row: f"{row['domain']}{row['n']}-{row['action_weights']}"
)
def test_episode_statistics_match_the_authors(row):
    episode_count, rng = 1500, np.random.default_rng(1)
    domain = start_domain(row["domain"], row["n"], variant="released", episodes=episode_count)
    action_pool, rewards, lengths = get_action_pool(row), np.zeros(episode_count), np.zeros(episode_count)
    for _ in range(domain.steps):
        lengths += domain.running
        rewards += domain.step(rng.choice(action_pool, domain.alive.shape))
    assert_statistics_match(row, rewards, domain.scores, lengths)


@pytest.mark.parametrize(("variant", "health"), [("paper", 1.01), ("released", 1.1)])
def test_battle_heals_by_variant(variant, health):
    battle = start_domain("battle", 20, variant=variant)
    battle.health[0, 0, 0] = 1
    battle.step(np.zeros((1, 20), np.int64))
    assert battle.health[0, 0, 0] == health


def test_squeeze_reward():
    squeeze = start_domain("squeeze", 200)
    assert squeeze.step(np.full((1, 200), 3))[0] == pytest.approx(600 / np.e)
    other = start_domain("squeeze", 5, mu=10, sigma=5)
    assert other.step(np.array([[1, 2, 3, 4, 5]]))[0] == pytest.approx(15 / np.e)


@pytest.mark.parametrize(("domain", "n"), [("warehouse", 4), ("battle", 20), ("squeeze", 200), ("planted", 8)])
def test_pettingzoo_conformance(domain, n):
    parallel_api_test(vastlib.parallel_env(domain, n=n), num_cycles=200)
    parallel_seed_test(lambda: vastlib.parallel_env(domain, n=n))
    env = vastlib.parallel_env(domain, n=n)
    state_test(parallel_to_aec(vastlib.parallel_env(domain, n=n)), env)
    observations, _ = env.reset(seed=0)
    while env.agents:
        assert env.state() in env.state_space
        assert all(value in env.observation_space(agent) for agent, value in observations.items())
        observations, rewards, _, _, infos = env.step({agent: env.action_space(agent).sample() for agent in env.agents})
        assert len(set(rewards.values())) == 1
    assert {info["score"] for info in infos.values()} == {env.domain.scores[0]}


def test_action_out_of_range_raises_error():
    env = vastlib.parallel_env("warehouse")
    env.reset(seed=0)
    with pytest.raises(ValueError, match="agent_0 needs an action from 0 to 5"):
        env.step(dict.fromkeys(env.agents, 6))
