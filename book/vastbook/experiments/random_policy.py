"""The score of a uniformly random policy in a run's PettingZoo environment."""

import numpy as np

from vastbook.experiments.measurements import Measurement
from vastlib.config import Config
from vastlib.domains.adapters.pettingzoo_adapter import PettingZooAdapter
from vastlib.storage.files import Arrays
from vastlib.storage.run import Run


def measure_random_policy(run: Run) -> Arrays:
    """Return, as "scores", those of 100 episodes, or of as many as a shorter run trained on."""
    episode_count = min(100, run.config.epochs * run.config.episodes)
    adapter = PettingZooAdapter(Config.create(run.config, episodes=episode_count))
    adapter.run_random_policy(np.random.default_rng(run.config.seed))
    return {"scores": adapter.scores}


RANDOM_POLICY = Measurement("random_policy", measure_random_policy, needs_weights=False)
