"""Test weights that carry no digest against their run's last score.

That score is the mean of episodes that the final policy played with a generator seeded by (seed, epochs). So the run's
own weights reproduce it exactly, unless a rounding difference between processors changes a sampled action.
"""

import math
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from vastlib import domains
from vastlib.backends.cpu.kernels import CpuKernels
from vastlib.config import Config
from vastlib.method.kernels import install_kernels
from vastlib.storage.files import Arrays
from vastlib.training.process import use_training_settings
from vastlib.training.restore import restore_policy
from vastlib.training.rollout import create_collector, create_epoch_generator

_MIN_EPISODE_COUNT = 50  # to estimate the distribution of the score
_MAX_STANDARD_ERRORS = 6


def reproduces_score(config: Config, sizes: Mapping[str, Any], weights: Arrays, score: float, exact: bool) -> bool:
    """Return whether the policy in `weights` reproduces `score`, the last of the run of `config`.

    Unless `exact` is set, it suffices that `score` is plausible for that policy.
    """
    try:
        policy = restore_policy(config, sizes, weights)
    except (RuntimeError, KeyError):  # the weights have other names or shapes
        return False
    install_kernels(policy, CpuKernels())
    with use_training_settings(), closing(domains.create_domain(config)) as domain:
        collector = create_collector(config, [domain], policy)

        def collect_scores(epoch: int) -> np.ndarray:
            return collector.collect_batch(create_epoch_generator(config, config.seed, epoch))[1].copy()

        if math.isclose(collect_scores(config.epochs).mean(), score, rel_tol=1e-6):
            return True
        if exact:
            return False
        batch_count = math.ceil(_MIN_EPISODE_COUNT / config.episodes)
        scores = np.concatenate([collect_scores(config.epochs + index) for index in range(batch_count)])
    standard_error = scores.std(ddof=1) * math.sqrt(1 / config.episodes + 1 / len(scores))
    return bool(abs(scores.mean() - score) <= _MAX_STANDARD_ERRORS * standard_error)
