"""The hyperparameter search of the paper's Table 2."""

import math

from vastlib.config import Config
from vastlib.sweeps.paper import QMIX, QTRAN, SMALL_INSTANCES, VAST_QUARTER

SEARCH_INSTANCES = SMALL_INSTANCES[:2]
SEARCH_METHODS = (VAST_QUARTER, QMIX, QTRAN)
SEARCH_SPACE: dict[str, tuple[str, tuple[float, ...]]] = {  # setting: (its title in Table 2, the values tried)
    "learning_rate": ("Learning rate", (0.001,)),
    "clip": ("Gradient clip norm", (1, math.inf)),
    "gamma": ("Discount γ", (0.9, 0.95, 0.99)),
    "trace_decay": ("Trace decay λ", (0, 1)),
    "history": ("History length", (1, 5, 10)),
}


def get_effective_value(config: Config, setting: str) -> float:
    """Return the value of `setting` that `config` trains with."""
    return config.discount if setting == "gamma" else getattr(config, setting)


def build_search_configs(base: Config) -> dict[str, Config]:
    """Return `base` under the key "none", and each change of one setting under a key such as "clip = inf"."""
    return {"none": base} | {
        f"{setting} = {value:g}": Config.create(base, **{setting: value})
        for setting, (_, values) in SEARCH_SPACE.items()
        for value in values
        if value != get_effective_value(base, setting)
    }
