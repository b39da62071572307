"""The configurations that are not in the paper: PPO's tuning, and the ablations of sub-teams."""

from typing import Any

from vastlib.config import PPO_DEFAULTS, Config
from vastlib.sweeps.paper import QMIX, QTRAN, SMALL_INSTANCES, VAST_QUARTER, Instance, Method, make_vast_method

IPPO, MAPPO = Method("ippo"), Method("mappo")
SHORT_EPOCHS = 200  # at every N, so that only N differs
GRID_INSTANCES = [Instance("warehouse", 16), Instance("battle", 80)]
SCALE_INSTANCES = [
    *(Instance("warehouse", n) for n in (4, 16, 48, 160)),
    *(Instance("battle", n) for n in (20, 80, 320)),
]
ETAS = (1 / 8, 1 / 4, 1 / 2, 1)

TUNING_METHODS = (MAPPO, IPPO, QMIX, QTRAN, VAST_QUARTER)
TUNING_SEED = 100
TUNING_EPOCHS = dict(zip(SMALL_INSTANCES, (200, 100, 200)))
MAX_SCORES = dict(zip(SMALL_INSTANCES, (8, 20, 423)))  # approximate
TUNING_CANDIDATES: list[dict[str, float]] = [  # changes to standard PPO; the last three build on the second
    {},
    {"policy_boost": 3},
    {"learning_rate": 0.003},
    {"gae_lambda": 0.5},
    {"gae_lambda": 0.95},
    {"entropy": 0.03},
    {"policy_boost": 10},
    {"policy_boost": 3, "minibatches": 8},
    {"policy_boost": 3, "entropy": 0.03},
]


def build_short_config(method: Method, instance: Instance, epochs: int | None = None, **settings: Any) -> Config:
    """Return a short run, by default under PPO, with the rules of the authors' code but for its first-step bug."""
    defaults = {"learner": "ppo", "variant": "released", "first_step": "paper"}
    return method.build_config(instance, epochs=epochs or SHORT_EPOCHS, **defaults | settings)


def build_tuning_configs(candidate: dict[str, float], instance: Instance) -> list[Config]:
    """Return a run of each of `TUNING_METHODS` on `instance`, with the settings of `candidate`."""
    settings = PPO_DEFAULTS | {"policy_boost": 1, "seed": TUNING_SEED} | candidate
    return [build_short_config(method, instance, TUNING_EPOCHS[instance], **settings) for method in TUNING_METHODS]


def build_assignment_configs(instance: Instance, operator: str, **settings: Any) -> dict[str, Config]:
    """Return, by label, short runs of VAST(¼) with `operator` under three strategies, and of MAPPO."""
    methods = {label: make_vast_method(1 / 4, operator, label) for label in ("Random", "MetaGrad", "Synergy")}
    methods["MAPPO"] = MAPPO
    return {label: build_short_config(method, instance, **settings) for label, method in methods.items()}
