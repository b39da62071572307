import functools
import random
import sys
import threading

import numpy as np
import pytest

from vastlib.sweeps.serialization import deserialize, serialize

SOURCE = """
    import enum, functools, threading
    import user_settings

    SCALE, PARAMETERS, MISSING, LOCK = 1, {"bonus": 0}, object(), threading.Lock()

    class Mode(enum.Enum):
        EASY = 0

    class Base:
        offset = 0

    class Game(Base):
        mode = Mode.EASY

        @functools.lru_cache
        def get_weight(self):
            return 1

        def compute_penalty(self):
            return 0

        @property
        def size(self):
            import user_sizes
            return user_sizes.SIZE

        def describe(self, parameters=PARAMETERS, unset=MISSING):
            assert unset is MISSING and parameters is PARAMETERS and self.mode is Mode.EASY
            with LOCK:
                scale = SCALE * self.get_weight()
            return scale, parameters["bonus"], self.offset, user_settings.LEVEL, self.size, self.compute_penalty()
"""


@pytest.fixture
def game(create_module):
    create_module("user_settings", "LEVEL = 0")
    create_module("user_sizes", "SIZE = 0")
    return create_module("user_game", SOURCE)


def transfer_value(value, module_names=("user_game", "user_settings", "user_sizes")):
    """Return `value` as a new process receives it, which imports the user's modules anew."""
    data = serialize(value)
    for name in module_names:
        del sys.modules[name]
    return deserialize(data)


def test_assigned_globals_and_class_attributes_are_transferred(game):
    game.SCALE, game.PARAMETERS["bonus"], game.Base.offset = 2, 3, 4
    sys.modules["user_settings"].LEVEL, sys.modules["user_sizes"].SIZE = 5, 6
    game.Game.compute_penalty = lambda self: 7
    received = transfer_value(functools.partial(game.Game))
    assert received.func is not game.Game
    assert received().describe() == (2, 3, 4, 5, 6, 7)


def test_imported_random_functions_stay_bound_to_the_global_generators():
    choice, rand = deserialize(serialize((random.choice, np.random.rand)))
    assert choice is random.choice and rand is np.random.rand


def test_cached_methods_of_a_class_without_a_module_are_transferred():
    class Cached:
        @functools.lru_cache(maxsize=7, typed=True)  # noqa: B019
        def create_list(self, item):
            return [item]

        @functools.cached_property
        def items(self):
            return [1]

    received = deserialize(serialize(Cached))()
    assert received.create_list(2) is received.create_list(2) and received.items is received.items
    assert received.create_list.cache_parameters() == {"maxsize": 7, "typed": True}


def test_constant_of_an_installed_environment_package_is_transferred(monkeypatch):
    battle = pytest.importorskip("magent2.environments.battle.battle")
    monkeypatch.setattr(battle, "KILL_REWARD", 50)
    data = serialize(functools.partial(battle.parallel_env, map_size=12))
    battle.KILL_REWARD = 5
    deserialize(data)
    assert battle.KILL_REWARD == 50


def test_argument_that_cannot_be_pickled_raises(game):
    with pytest.raises(TypeError, match="lock"):
        serialize(functools.partial(game.Game, threading.Lock()))
