"""Whether a strategy recovers the hidden groups of the domain Planted."""

from typing import Any

import numpy as np

from vastbook.experiments.measurements import Measurement
from vastbook.experiments.rollouts import restore_collector
from vastlib.config import Config
from vastlib.domains import planted
from vastlib.method.batch import RandomGenerator, StrategyInput
from vastlib.method.strategies import Assignment, Strategy
from vastlib.storage.files import Arrays
from vastlib.storage.run import Run
from vastlib.sweeps.paper import Instance, make_vast_method
from vastlib.training.process import use_training_settings

PLANTED_INSTANCE = Instance("planted", 16)


class OracleStrategy(Strategy):
    """Assigns each agent to its planted group."""

    storage_key = "Oracle"

    def forward(self, situation: StrategyInput, rng: RandomGenerator) -> Assignment:
        step_count, agent_count = situation.alive.shape
        return Assignment(np.tile(planted.get_groups(agent_count), (step_count, 1)))


def build_planted_configs(instance: Instance, operator: str, **settings: Any) -> dict[str, Config]:
    """Return, by label, VAST with `operator` and one sub-team per group under each strategy, and two flat critics."""
    # An episode has one step, so a batch needs many.
    settings |= {"learner": "ppo", "episodes": 500, "minibatches": 1, "learning_rate": 0.003, "policy_boost": 1}
    method = make_vast_method(min(planted.GROUPS / instance.n, 1), operator)
    base = method.build_config(instance, **settings)
    return {
        **{label: Config.create(base, assignment=label) for label in ("Random", "Fixed", "MetaGrad", "Synergy")},
        "Oracle": Config.create(base, assignment=OracleStrategy, name="oracle", code_version="oracle"),
        "Flat": Config.create(base, method=operator),
        "MAPPO": Config.create(base, method="mappo"),
    }


def measure_group_recovery(run: Run) -> Arrays:
    """Return, as "index", the adjusted Rand index of the sub-teams and the planted groups in 100 new episodes."""
    from sklearn.metrics import adjusted_rand_score  # deferred: the import takes a second

    config, rng = Config.create(run.config, episodes=100), np.random.default_rng(0)
    learner, collector = restore_collector(run, config)
    assert learner.strategy
    with use_training_settings():
        subteams = np.asarray(learner.strategy(collector.collect_batch(rng)[0], rng).subteams)
    return {"index": np.array([adjusted_rand_score(planted.get_groups(config.n), step) for step in subteams])}


GROUP_RECOVERY = Measurement("recovery", measure_group_recovery)
