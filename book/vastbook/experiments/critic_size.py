"""The size of a run's critic."""

import torch

from vastlib.method.batch import Sizes
from vastlib.method.learners import make_learner
from vastlib.storage.run import Run


def count_critic_weights(run: Run) -> int:
    """Return the number of weights outside the policy: those of Q, Ψ and X. The run's weights are not read."""
    with torch.device("meta"):  # shapes without memory
        learner = make_learner(run.config, Sizes(**run.sizes))
    return sum(weight.numel() for name, weight in learner.named_parameters() if not name.startswith("policy."))
