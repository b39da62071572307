import dataclasses
import pickle
from functools import partial

import numpy as np
import pytest
from environments import Echo

import vastlib
from vastlib import Config, Run


@pytest.mark.parametrize(
    ("base", "override"),
    [
        ({"method": "qmix"}, {"method": "vast"}),
        ({"method": "qmix", "operator": "vdn"}, {"method": "vast"}),
        ({"method": "mappo"}, {"method": "vast"}),
        ({"method": "mappo", "learner": "ppo"}, {"method": "vast"}),
        ({"method": "mappo"}, {"method": "vast", "learner": "ppo", "operator": "il"}),
        ({"learner": "ppo"}, {"learner": "a2c"}),
        ({"n": 2}, {"n": 16}),
        ({"n": 2}, {"n": 16, "eta": 0.5}),
        ({"n": 2, "eta": "1/2"}, {"n": 16}),
        ({"eta": 0.5}, {"eta": None}),
        ({}, {"domain": "battle"}),
        ({"n": 4, "epochs": 3000}, {"domain": "battle"}),
        ({}, {"domain": Echo}),
        ({"domain": Echo}, {"domain": partial(Echo, dict.fromkeys("abcde", (0, 1)))}),
    ],
)
def test_override_equals_the_same_keywords_from_scratch(base, override, tmp_path):
    base = {"domain": "warehouse"} | base
    config, expected = Config(**base), Config(**base | override)
    Run(config, np.zeros(config.epochs), None, 0, {}, {}).save(tmp_path / "run.npz")
    copies = dataclasses.replace(config), pickle.loads(pickle.dumps(config)), vastlib.load(tmp_path / "run.npz").config
    for source in (config, *copies):
        assert dataclasses.replace(source, **override) == Config.create(source, **override) == expected


def test_external_environment_is_created_once_to_count_its_agents():
    environments = []

    def create_environment():
        environments.append(Echo())
        return environments[-1]

    config = dataclasses.replace(Config(create_environment), seed=1)
    assert (config.n, config.k, config.has_external_environment, len(environments)) == (2, 1, True, 1)


def test_configs_with_different_objects_differ():
    assert Config(Echo) == Config(Echo) != Config(partial(Echo, delay=1))


def test_custom_domain_supplies_its_defaults_also_after_loading(tmp_path):
    class Maze(vastlib.Domain):
        domain_spec = vastlib.DomainSpec("Maze", (12,), 7, True, one_step=True)

    config = Config(partial(Maze), assignment="spatial", code_version=1)
    assert (config.n, config.epochs, config.has_custom_components) == (12, 7, True)
    assert not config.has_external_environment
    Run(config, np.zeros(7), None, 0, {}, {}).save(tmp_path / "run.npz")
    assert vastlib.Store().path(vastlib.load(tmp_path / "run.npz").config) == vastlib.Store().path(config)


def test_k_is_the_ceiling_despite_rounding():
    assert [Config("squeeze", 100, eta=eta).k for eta in (0.07, 0.071, "¼", "1 / 3", 1)] == [7, 8, 25, 34, 100]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"domain": "wharehouse"}, "Unknown domain 'wharehouse'. Did you mean 'warehouse'"),
        ({"method": "qmx"}, "Did you mean 'qmix'"),
        ({"assignment": 3}, "assignment must be one of metagrad, .*spatial; got 3"),
        ({"eta": 0.1}, r"eta must be in \[1/N, 1\], which is \[1/4, 1\]"),
        ({"eta": 1.5}, r"eta must be a number in \(0, 1\]"),
        ({"eta": "a quarter"}, "eta must be a number"),
        ({"eta": float("nan")}, "eta must be a number"),
        ({"n": -4}, "n must be an integer from 1 to 20,000"),
        ({"n": 4.5}, "n must be an integer"),
        ({"n": 10**9}, "n must be an integer from 1 to 20,000"),
        ({"n": True}, "n must be an integer"),
        ({"epochs": -1}, "epochs must be an integer from 0"),
        ({"domain": "squeeze", "assignment": "spatial"}, "GaussianSqueeze has none"),
        ({"epoch": 5}, "Unknown setting 'epoch'. Did you mean 'epochs'"),
        ({"code_version": 1.5}, "code_version must be"),
        ({"mu": 5}, "mu is a setting of GaussianSqueeze"),
    ],
)
def test_bad_input_names_the_setting(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Config.create(**{"domain": "warehouse"} | settings)
