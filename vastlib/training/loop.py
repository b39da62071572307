"""The training loop."""

import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from vastlib.config import Config
from vastlib.training import cost
from vastlib.training.engines import LOSS_SUFFIX, DeviceEngine, Engine, HostEngine, can_batch_seeds, uses_device_engine
from vastlib.training.process import use_training_settings

_MOMENT_KEY = "optimisers.{group}.{name}"  # as in stored files


class Training:
    """One or several seeds of a configuration in training.

    Weights, moments and series are all of its state, since each epoch seeds its own generator.

    Args:
        seeds: The seeds to train as one batch, if `can_batch_seeds(config)`. By default `config.seed` alone.
        engine_class: By default the fastest for `config`.

    Attributes:
        series: By name, an array of shape (epochs, seeds) that is filled up to `completed_epochs`.
        failures: By seed index, the error of each seed whose loss was not finite. Its other results are invalid.
        cpu_seconds: The CPU time per seed.
    """

    def __init__(
        self,
        config: Config,
        seeds: Sequence[int] | None = None,
        engine_class: Callable[[Config, Sequence[int]], Engine] | None = None,
    ) -> None:
        self.config, self.seeds = config, list(seeds or [config.seed])
        if len(self.seeds) > 1 and engine_class is None and not can_batch_seeds(config):
            raise ValueError(f"This configuration trains one seed at a time; got seeds={self.seeds}.")
        cost.check_resources(config, cost.estimate_cost(config))
        engine_class = engine_class or (DeviceEngine if uses_device_engine(config) else HostEngine)
        with use_training_settings(config.device):
            self.engine = engine_class(config, self.seeds)
        has_series = {"scores": True, "diversity": config.is_vast, "errors": config.learner == "ppo"}
        shape = config.epochs, len(self.seeds)
        self.series = {name: np.zeros(shape, np.float32) for name in has_series if has_series[name]}
        self.completed_epochs, self.cpu_seconds = 0, 0.0
        self.failures: dict[int, FloatingPointError] = {}

    def run(self, after_epoch: Callable[[], object] = lambda: None) -> None:
        """Train the remaining epochs, and call `after_epoch` after each. Raise an error once all seeds have failed."""
        with use_training_settings(self.config.device):
            start_time, previous_seconds = time.process_time(), self.cpu_seconds
            self.engine.collect_rollouts(self.completed_epochs)
            for epoch in range(self.completed_epochs, self.config.epochs):
                metrics = self.engine.update_networks()
                self._check_losses(metrics)
                # These episodes score the updated policy, and then train it.
                metrics["scores"] = self.engine.collect_rollouts(epoch + 1)
                for name, series in self.series.items():
                    series[epoch] = metrics[name]
                self.completed_epochs = epoch + 1
                self.cpu_seconds = previous_seconds + (time.process_time() - start_time) / len(self.seeds)
                after_epoch()

    def _check_losses(self, metrics: Mapping[str, np.ndarray]) -> None:
        for name, values in metrics.items():
            if name.endswith(LOSS_SUFFIX) and not np.isfinite(values).all():
                for index in set(np.flatnonzero(~np.isfinite(values)).tolist()) - self.failures.keys():
                    message = (
                        f"Training stopped in epoch {self.completed_epochs + 1}: the {name} is {values.flat[index]}."
                    )
                    self.failures[index] = FloatingPointError(message)
        if len(self.failures) == len(self.seeds):
            raise self.failures[0]

    def close(self) -> None:
        """Close the domain's environments."""
        self.engine.domain.close()

    def get_weights(self, seed_index: int = 0) -> dict[str, Tensor]:
        """Return one seed's weights by their storage keys, as views of the tensors in training."""
        return {key: self._select_seed(x, seed_index) for key, x in self.engine.learner.state_dict().items()}

    def get_moments(self, seed_index: int = 0) -> dict[str, Tensor]:
        """Return one seed's optimizer state by its storage keys, as views of the tensors in training."""
        moments = {}
        for group, optimizer in self.engine.optimizers.items():
            for name, tensor in optimizer.get_moments().items():
                moments[_MOMENT_KEY.format(group=group, name=name)] = self._select_seed(tensor, seed_index)
            moments[_MOMENT_KEY.format(group=group, name="steps")] = optimizer.step_counts[0]
        return moments

    def load_state(self, state: Mapping[str, np.ndarray], seed_index: int = 0) -> None:
        """Overwrite one seed's weights and moments with the arrays in `state`, by their storage keys."""
        for key, tensor in (self.get_weights(seed_index) | self.get_moments(seed_index)).items():
            tensor.copy_(torch.from_numpy(state[key]).view_as(tensor))
        for optimizer in self.engine.optimizers.values():
            for step_count in optimizer.step_counts[1:]:
                step_count.copy_(optimizer.step_counts[0])

    def _select_seed(self, tensor: Tensor, seed_index: int) -> Tensor:
        return tensor[seed_index] if self.engine.seed_shape else tensor
