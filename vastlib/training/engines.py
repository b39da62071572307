"""The two ways to execute an epoch: with the domain on the CPU, or with everything on one device."""

import importlib.util
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vastlib import domains
from vastlib.backends.cpu.adam import CpuAdam
from vastlib.backends.cpu.kernels import CpuKernels
from vastlib.backends.cpu.layers import OuterGradients
from vastlib.backends.cuda.domains import DEVICE_DOMAIN_CLASSES
from vastlib.backends.cuda.generator import SeedBatchGenerator
from vastlib.backends.cuda.graphs import GraphedFunction
from vastlib.backends.cuda.kernels import DenseKernels, use_exact_sums
from vastlib.backends.optimizer import Adam
from vastlib.backends.seed_batch import GeneratorStack, stack_modules
from vastlib.config import Config
from vastlib.method.batch import Batch
from vastlib.method.kernels import install_kernels
from vastlib.method.learners.registry import build_learner
from vastlib.training.device_rollout import DeviceCollector
from vastlib.training.diversity import compute_division_diversity
from vastlib.training.process import seed_global_generators
from vastlib.training.rollout import create_collector, create_epoch_generator, get_sizes

LOSS_SUFFIX = " loss"


def uses_device_engine(config: Config) -> bool:
    """Return whether `config` trains entirely on the GPU."""
    if config.device != "cuda" or config.has_custom_components or config.reads_positions:
        return False
    if importlib.util.find_spec("numba_cuda") is None:
        warnings.warn("The domain runs on the CPU, which is much slower, until numba-cuda is installed.", stacklevel=1)
        return False
    return config.domain in DEVICE_DOMAIN_CLASSES


def can_batch_seeds(config: Config) -> bool:
    """Return whether several seeds of `config` can be trained as one batch."""
    if config.device == "cuda":
        return uses_device_engine(config)
    return config.domain == "squeeze" and not config.has_custom_components


class Engine:
    """The networks, the optimizers and the latest batch of some `seeds` of one configuration.

    Attributes:
        seed_shape: The leading shape of all weights and results: (seeds,), or () if there is no seed axis.
    """

    batch: Batch
    rng: Any  # the generator of the batch's epoch, which goes on to serve its update

    def __init__(self, config: Config, seeds: Sequence[int], has_seed_axis: bool, is_dense: bool) -> None:
        self.config, self.seeds, self.seed_shape = config, seeds, (len(seeds),) * has_seed_axis
        seed_global_generators(seeds[0], config.device)
        self.domain = domains.create_domain(config)
        try:
            self.sizes, learners = get_sizes(config, self.domain), []
            for index, seed in enumerate(seeds):
                if index:
                    seed_global_generators(seed, config.device)
                learners.append(build_learner(config, self.sizes).to(config.device))
        except BaseException:
            self.domain.close()
            raise
        self.learner = stack_modules(learners) if has_seed_axis else learners[0]
        outer_gradients: OuterGradients = {}
        install_kernels(self.learner, DenseKernels() if is_dense else CpuKernels(outer_gradients))
        create_optimizer: Callable[..., Adam] = Adam if is_dense else partial(CpuAdam, outer_gradients=outer_gradients)
        self.optimizers = {}
        for group, networks in self.learner.get_network_groups().items():
            if parameters := [x for x in torch.nn.ModuleList(networks).parameters() if x.requires_grad]:
                max_norm = self.learner.get_max_gradient_norm(group)
                self.optimizers[group] = create_optimizer(parameters, self.seed_shape, config.learning_rate, max_norm)

    def collect_rollouts(self, epoch: int) -> np.ndarray:
        """Collect the batch of `epoch`, which seeds it, and return its mean score per seed."""
        raise NotImplementedError

    def update_networks(self) -> dict[str, np.ndarray]:
        """Learn from the latest batch. Return, per seed, each group's summed loss and the epoch's other series."""
        raise NotImplementedError

    def _compute_update(self) -> dict[str, Tensor]:
        metrics: dict[str, Tensor] = {}

        def step_optimizer(group: str, loss: Tensor, rate_scale: Tensor | None = None) -> None:
            self.optimizers[group].step(loss, rate_scale)
            name = group + LOSS_SUFFIX
            metrics[name] = metrics[name] + loss.detach() if name in metrics else loss.detach()

        result = self.learner.update(self.batch, self.rng, step_optimizer)
        if result.subteam_sizes is not None:
            metrics["diversity"] = compute_division_diversity(result.subteam_sizes, self.batch)
        if result.critic_error is not None:
            metrics["errors"] = result.critic_error
        return metrics


class HostEngine(Engine):
    """Steps the domain on the CPU, and draws from numpy's generators. The networks may be on a GPU.

    Args:
        is_dense: Whether to use the GPU's dense kernels on the CPU too, which tests do.
    """

    def __init__(self, config: Config, seeds: Sequence[int], is_dense: bool = False) -> None:
        super().__init__(config, seeds, has_seed_axis=len(seeds) > 1, is_dense=is_dense or config.device != "cpu")
        seed_domains = [self.domain, *(domains.create_domain(config) for _ in seeds[1:])]
        self.collector = create_collector(config, seed_domains, self.learner.policy)

    def collect_rollouts(self, epoch: int) -> np.ndarray:
        generators = [create_epoch_generator(self.config, seed, epoch) for seed in self.seeds]
        self.rng = GeneratorStack(generators) if self.seed_shape else generators[0]
        self.batch, scores = self.collector.collect_batch(self.rng)
        return scores.mean(axis=-1)

    def update_networks(self) -> dict[str, np.ndarray]:
        return {name: values.numpy(force=True) for name, values in self._compute_update().items()}


class DeviceEngine(Engine):
    """Keeps the domain, the random numbers and the networks on one device, in static shapes with a seed axis.

    On a GPU, the rollout and the update are one CUDA graph each. On the CPU they run directly, which tests use.
    """

    def __init__(self, config: Config, seeds: Sequence[int]) -> None:
        super().__init__(config, seeds, has_seed_axis=True, is_dense=True)
        device_domain = DEVICE_DOMAIN_CLASSES[config.domain](config, len(seeds), config.device)
        self.collector = DeviceCollector(config, device_domain, self.learner.policy)
        self.rng = SeedBatchGenerator(seeds, config.device)
        self.epoch = torch.zeros((), dtype=torch.int64, device=config.device)
        self.has_fresh_batch = False

    def collect_rollouts(self, epoch: int) -> np.ndarray:
        # The update's graph must be captured directly after the rollout's, whose tensors and draw count it continues.
        if self.has_fresh_batch or not hasattr(self, "batch"):
            wrap: Any = GraphedFunction if self.config.device == "cuda" else lambda function: function
            self.run_rollout, self.run_update = wrap(self._collect_batch), wrap(self._stack_metrics)
        self.epoch.fill_(epoch)
        self.has_fresh_batch = True
        return self.run_rollout().numpy(force=True)

    def update_networks(self) -> dict[str, np.ndarray]:
        self.has_fresh_batch = False
        names, values = self.run_update()
        return dict(zip(names, values.numpy(force=True)))

    @use_exact_sums()
    def _collect_batch(self) -> Tensor:
        self.rng.start_epoch(self.epoch)
        self.batch, scores = self.collector.collect_batch(self.rng)
        return scores.mean(-1)

    @use_exact_sums()
    def _stack_metrics(self) -> tuple[list[str], Tensor]:
        metrics = self._compute_update()
        return list(metrics), torch.stack(list(metrics.values()))  # for a single copy to the host
