import json
import os
import subprocess
import sys
from functools import partial
from types import ModuleType

import cloudpickle
import pytest
import torch

import vastlib
from vastlib import Config, Store
from vastlib.storage import fingerprint
from vastlib.storage.fingerprint import FingerprintError, compute_code_fingerprint, list_changed_parts

SCRIPT = '''
import dataclasses, enum, functools, logging, random, re, threading, typing
from random import choice
import numpy as np
from gymnasium import spaces

SCALE, UNUSED, COLORS = 2.0, 1, {"red", "green", "blue"}
GRID, PATTERN, LOGGER, LOCK = np.eye(3), re.compile("a+"), logging.getLogger("env"), threading.Lock()
CREATED, LOG, MAPS, MODEL, TOTALS = 0, [], {}, None, {"steps": 0}

class Mode(enum.Enum):
    EASY = 1
    HARD = 5

class Point(typing.NamedTuple):
    x: int = 7

@dataclasses.dataclass
class Options:
    width: int = 11
    tags: list = dataclasses.field(default_factory=list)

@functools.lru_cache
def compute_bonus(level=3):
    return level * 10

def get_map(size):
    if size not in MAPS:
        MAPS[size] = np.zeros(size)
    return MAPS[size]

def get_model():
    global MODEL
    if MODEL is None:
        MODEL = np.ones(2)
    return MODEL

class Physics:
    def __init__(self, gravity):
        self.gravity, self.call_count = gravity, 0

    def update(self, state):
        self.call_count += 1
        state.append(self.gravity)

PHYSICS = Physics(9.8)

class Base:
    def get_offset(self):
        return 0.5

class Env(Base):
    """A docstring."""
    metadata, space, length, instance_count, history, penalty = {}, spaces.Discrete(4), 20, 0, [], 6

    def __init__(self, reward, shape):
        global CREATED
        CREATED += 1  # a comment
        Env.instance_count += 1
        LOG.append(self)
        self.metadata["name"] = "env"
        self.reward, self.shape = reward, shape

    @classmethod
    def set_penalty(cls, penalty):
        cls.penalty = penalty

    @property
    def horizon(self):
        return self.length + 100

    @functools.lru_cache(maxsize=None)
    def action_space(self, agent):
        return spaces.Discrete(9)

    def step(self):
        TOTALS["steps"] += 1
        PHYSICS.update(list(np.append(GRID, 1)))
        self.history.append(self.space.sample())
        with LOCK:
            LOGGER.debug(PATTERN.match(choice(sorted(COLORS))), extra={"is_known": "x" in {"x", "y", "z"}})
        values = [SCALE * size for size in get_map(3)], get_model(), GRID, Mode(1), Point(), Options(), self.penalty
        return values, compute_bonus(), self.action_space(0), random.random()

def create_shape(power):
    return lambda value: value**power

domain = functools.partial(Env, reward=1, shape=create_shape(4))
'''


def run_script(source, module_name="__main__"):
    namespace = {"__name__": module_name}
    exec(compile(source, f"{module_name}.py", "exec"), namespace)
    return namespace


def get_fingerprint(namespace, **settings):
    return compute_code_fingerprint(Config(namespace["domain"], 2, **settings))


def get_file_name(namespace, **settings):
    return Store().path(Config(namespace["domain"], 2, **settings)).name


@pytest.mark.parametrize(
    ("old", "new", "part"),
    [
        ("reward=1", "reward=100", "argument reward"),
        ("reward=1", "reward=True", "argument reward"),
        ("create_shape(4)", "create_shape(5)", "variable power of create_shape.<locals>.<lambda>"),
        ("value**power", "value*power", "source of create_shape.<locals>.<lambda>"),
        ("= 2.0, 1,", "= 2.5, 1,", "global __main__.SCALE"),
        ("np.eye(3)", "np.eye(3) * 2", "global __main__.GRID"),
        ('"green"', '"yellow"', "global __main__.COLORS"),
        ("Physics(9.8)", "Physics(1.6)", "global __main__.PHYSICS"),
        ("extra={", "stack_info={", "source of Env.step"),
        ("level=3", "level=4", "default level of compute_bonus"),
        ("level * 10", "level * 11", "source of compute_bonus"),
        ("return 0.5", "return 0.6", "source of Base.get_offset"),
        ("+ 100", "+ 101", "source of Env.horizon"),
        ("Discrete(9)", "Discrete(8)", "source of Env.action_space"),
        ("Discrete(4)", "Discrete(5)", "attribute Env.space"),
        ("HARD = 5", "HARD = 6", "attribute Mode.HARD"),
        ("x: int = 7", "x: int = 8", "default x of"),
        ("width: int = 11", "width: int = 12", "attribute Options.width"),
        ("np.zeros(size)", "np.ones(size)", "source of get_map"),
        ("domain = ", "Env.set_penalty(7)\ndomain = ", "attribute Env.penalty"),
    ],
)
def test_code_change_changes_run_path_and_is_reported(old, new, part):
    before, after = run_script(SCRIPT), run_script(SCRIPT.replace(old, new))
    assert get_file_name(before) != get_file_name(after)
    assert f"domain: {part}" in "\n".join(list_changed_parts(get_fingerprint(before), get_fingerprint(after)))
    assert get_file_name(before, code_version=1) == get_file_name(after, code_version="1")


def test_comments_unrelated_code_and_the_module_name_do_not_change_the_file():
    edited = "\n\n# header\ndef unused(): ...\n" + SCRIPT.replace("a comment", "another\n").replace(
        "2.0, 1,", "2.0, 9,"
    )
    edited = edited.replace("A docstring", "Another").replace("(level=3):", '(level=3):\n    """Documented."""')
    assert get_file_name(run_script(edited, "moved")) == get_file_name(run_script(SCRIPT))


def test_notebook_cells_and_script_have_equal_fingerprints():
    imports, definitions = SCRIPT.split("\n\n", 1)
    namespace = run_script(imports)
    exec(definitions, namespace)
    assert get_fingerprint(namespace) == get_fingerprint(run_script(SCRIPT))


def test_counters_logs_and_caches_do_not_change_the_fingerprint():
    namespace = run_script(SCRIPT)
    expected = get_fingerprint(namespace)
    namespace["domain"]().step()
    assert (namespace["CREATED"], len(namespace["MAPS"]), len(namespace["Env"].history)) == (1, 1, 1)
    assert get_fingerprint(namespace) == expected


@pytest.mark.slow
def test_fingerprint_is_stable_across_processes_and_pickling(tmp_path):
    picklable = SCRIPT.replace("threading.Lock()", "1").replace("@functools.lru_cache", "#")
    picklable = picklable.replace("choice(", "random.choice(")  # pickling would copy the generator of `choice`
    (tmp_path / "domain.pickle").write_bytes(cloudpickle.dumps(run_script(picklable)["domain"]))
    report = """
import json, pickle, sys, vastlib
from vastlib.storage.fingerprint import compute_code_fingerprint
domains = domain, pickle.load(open(sys.argv[1], "rb"))
print(json.dumps([compute_code_fingerprint(vastlib.Config(domain, 2)) for domain in domains]))
assert "torch" not in sys.modules
"""
    command = [sys.executable, "-c", SCRIPT + report, tmp_path / "domain.pickle"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": "123"})
    assert json.loads(output) == [get_fingerprint(run_script(source)) for source in (SCRIPT, picklable)]


@pytest.mark.parametrize(
    "source",
    [
        "import user_settings\ndef domain(): return user_settings.SCALE",
        "import user_settings\ndef domain(): return getattr(user_settings, 'SCALE')",
        "def domain():\n    from user_settings import SCALE\n    return SCALE",
        "def domain():\n    import user_settings\n    return user_settings.SCALE",
        "def domain():\n    import user_settings as settings\n    return [settings.SCALE for _ in range(2)]",
    ],
)
def test_fingerprint_covers_globals_of_other_modules(source, monkeypatch):
    module = ModuleType("user_settings")
    monkeypatch.setitem(sys.modules, "user_settings", module)
    module.SCALE, namespace = 1, run_script(source)
    before = get_fingerprint(namespace)
    module.SCALE = 2
    assert list_changed_parts(before, get_fingerprint(namespace)) == ["domain: global user_settings.SCALE"]


def test_fingerprint_covers_installed_package_versions(monkeypatch):
    namespace = run_script("from gymnasium import make as domain")
    before, get_version = get_fingerprint(namespace), fingerprint._get_installed_version
    monkeypatch.setattr(fingerprint, "_get_installed_version", lambda name: get_version(name) and "0.1")
    assert list_changed_parts(before, get_fingerprint(namespace)) == ["domain: version of gymnasium"]


def test_fingerprint_covers_module_weights():
    class Scaled(vastlib.Operator):
        def __init__(self, scale):
            super().__init__(1, 1, 1)
            self.scale = torch.nn.Parameter(torch.tensor(scale))

        def forward(self, values):
            return self.scale * values.taken.sum(1)

    paths = [Store().path(Config("squeeze", operator=Scaled(scale))) for scale in (1.0, 1.0, 2.0)]
    assert paths[0] == paths[1] != paths[2]


@pytest.mark.parametrize(
    ("source", "part"),
    [
        ("import numpy\nRNG = numpy.random.default_rng()\ndef domain(): return RNG.random()", "global __main__.RNG"),
        ("VIEW = memoryview(b'')\ndef domain(): return VIEW", "global __main__.VIEW"),
        ("LEVEL = 0\ndef domain():\n    global LEVEL\n    LEVEL += 1\n    return LEVEL", "LEVEL is read, and domain"),
        ("SIZES = {}\ndef domain():\n    SIZES.setdefault('x', 1)\n    return SIZES['x']", "SIZES is read"),
        ("SIZES = {'a': 5}\ndef domain(key='a'): return SIZES.setdefault(key, 1)", "SIZES is read"),
    ],
)
def test_unfingerprintable_object_requires_code_version(source, part):
    namespace = run_script(source)
    with pytest.raises(FingerprintError, match=rf"{part}.*code_version"):
        get_file_name(namespace)
    assert "domain: source of domain" in get_fingerprint(namespace, code_version=1)
    assert get_file_name(namespace, code_version=1) != get_file_name(namespace, code_version=2)


def test_storage_key_replaces_the_name_and_is_not_inherited():
    class Renamed:
        storage_key = "Original"

    class Child(Renamed): ...

    labels = [Config("squeeze", operator=operator).operator for operator in (Renamed, partial(Renamed), Child)]
    assert labels == ["own:Original", "own:Original", "own:Child"]
