"""Collect new episodes with the networks of a stored run."""

from vastlib import domains
from vastlib.backends.cpu.kernels import CpuKernels
from vastlib.config import Config
from vastlib.method.kernels import install_kernels
from vastlib.method.learners.a2c import Learner
from vastlib.storage.run import Run
from vastlib.training.restore import restore_learner
from vastlib.training.rollout import RolloutCollector


def restore_collector(run: Run, config: Config) -> tuple[Learner, RolloutCollector]:
    """Return the networks of `run` on the CPU backend, and a collector of their episodes under `config`."""
    learner = restore_learner(run.config, run.sizes, run.read_weights())
    install_kernels(learner, CpuKernels())
    return learner, RolloutCollector(config, domains.create_domain(config), learner.policy)
