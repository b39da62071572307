"""Rebuild networks from stored weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from vastlib.backends.cpu.kmeans import ClusteringKernels
from vastlib.config import Config
from vastlib.method.batch import Sizes
from vastlib.method.kernels import install_kernels
from vastlib.method.learners.a2c import Learner
from vastlib.method.learners.registry import build_learner
from vastlib.method.networks import Policy
from vastlib.training.process import use_training_settings


def restore_learner(config: Config, sizes: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> Learner:
    """Return all networks of a run, in plain torch on the CPU."""
    with use_training_settings():
        learner = build_learner(config, Sizes(**sizes))
        learner.load_state_dict({key: torch.from_numpy(array) for key, array in weights.items()})
    install_kernels(learner, ClusteringKernels())
    return learner


def restore_policy(config: Config, sizes: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> Policy:
    """Return π alone, which needs no custom component."""
    with use_training_settings():
        policy = Policy(Sizes(**sizes), config.agent_hidden)
        policy.load_state_dict({key: torch.from_numpy(weights[f"policy.{key}"]) for key in policy.state_dict()})
    return policy
