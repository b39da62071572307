"""Train one run, and convert between a training in progress and a `Run`."""

import dataclasses
import platform
import time
from contextlib import closing, suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
import torch
from tqdm import tqdm  # not tqdm.auto: its widget would make a built page load scripts from the network

from vastlib.config import Config
from vastlib.storage.files import Arrays, compute_array_digest
from vastlib.storage.fingerprint import Fingerprint, FingerprintError, compute_code_fingerprint
from vastlib.storage.run import Run
from vastlib.training.loop import Training

_BACKUP_INTERVAL_FACTOR = 100  # the time between two backups of the weights, over the time of one


def train(domain: Any = None, /, n: int | None = None, *, progress: bool = True, **settings: Any) -> Run:
    """Train one run on one thread. It writes no file, and restores the caller's random state and thread settings.

    :param domain: A built-in domain's name, a function that returns a PettingZoo environment, a subclass of `Domain`,
        or a `Config` whose settings the other arguments override.
    :param n: The number of agents.
    :param progress: Whether to show a progress bar.
    :param settings: The settings of `Config`.
    :raises KeyboardInterrupt: On Ctrl-C. Its attribute `run` is the `Run` of the completed epochs, with their weights.
    """
    arguments = () if domain is None else (domain,)  # `domain` can also be a keyword, and override a Config's
    config = Config.create(*arguments, **settings, **({} if n is None else {"n": n}))
    backup = None
    try:
        training = Training(config)
        with closing(training), tqdm(total=config.epochs, unit="epoch", disable=not progress) as bar:
            backup = _WeightBackup(training)

            def finish_epoch() -> None:
                backup.update()
                if bar.update():
                    recent_scores = training.series["scores"][: training.completed_epochs][-10:]
                    bar.set_postfix(score=f"{np.mean(recent_scores):.2f}", refresh=False)

            training.run(finish_epoch)
        return take_snapshot(training)[0]
    except KeyboardInterrupt as interrupt:
        interrupt.run = _build_run(training, *backup.state) if backup else None  # type: ignore[attr-defined]
        if backup:
            interrupt.add_note(
                f"The {backup.state[0]} completed epochs are in this exception's attribute `run`. "
                "In a notebook or a console, that is sys.last_value.run."
            )
        raise


class _WeightBackup:
    """A copy of the weights after a completed epoch, since an interrupt can arrive in the middle of an update."""

    def __init__(self, training: Training) -> None:
        self.training, self.next_update_time = training, 0.0
        self.update()

    def update(self) -> None:
        """Copy the weights, between epochs. Runs without custom code skip epochs, so that copying costs 1%."""
        start_time = time.monotonic()
        if start_time >= self.next_update_time:
            weights = {key: tensor.clone() for key, tensor in self.training.get_weights().items()}
            self.state = self.training.completed_epochs, weights  # one assignment, which an interrupt cannot split
            if not self.training.config.has_custom_components:
                self.next_update_time = start_time + _BACKUP_INTERVAL_FACTOR * (time.monotonic() - start_time)


@cache
def _get_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in ("vastlib", "torch", "numpy", "numba"):
        versions[name] = "unknown"
        with suppress(PackageNotFoundError):  # a clone that is on the path but is not installed
            versions[name] = version(name)
    return versions


def _record_fingerprint(config: Config) -> Fingerprint:
    """Return the code fingerprint. Only a store requires one, so a failure does not stop training."""
    try:
        return compute_code_fingerprint(config)
    except FingerprintError:
        return {f"{setting}: no fingerprint": "" for setting in config.get_custom_components()}


def _convert_to_arrays(tensors: dict[str, torch.Tensor]) -> Arrays:
    return {name: tensor.numpy(force=True) for name, tensor in tensors.items()}


def _build_run(training: Training, epoch_count: int, weights: dict[str, torch.Tensor], seed_index: int = 0) -> Run:
    """Return one seed's run of the first `epoch_count` epochs, given its `weights` after them."""
    config, arrays = training.config, _convert_to_arrays(weights)
    if config.seed != training.seeds[seed_index]:
        config = dataclasses.replace(config, seed=training.seeds[seed_index])
    if epoch_count < config.epochs:  # PPO's schedule remains that of the whole run
        config = dataclasses.replace(config, epochs=epoch_count, decay_epochs=config.get_identity().get("decay_epochs"))
    series = {name: values[:epoch_count, seed_index].copy() for name, values in training.series.items()}
    space_encoder = training.engine.domain.space_encoder
    return Run(
        config,
        series["scores"],
        series.get("diversity"),
        training.cpu_seconds,
        training.engine.sizes._asdict(),
        _get_versions(),
        weights=arrays,
        interface=space_encoder.to_dict() if space_encoder else None,
        errors=series.get("errors"),
        code_fingerprint=_record_fingerprint(config),
        weights_digest=compute_array_digest(arrays),
    )


def take_snapshot(training: Training, seed_index: int = 0) -> tuple[Run, Arrays]:
    """Return one seed's run so far and its moments, between epochs. On the CPU both share memory with `training`."""
    run = _build_run(training, training.completed_epochs, training.get_weights(seed_index), seed_index)
    return run, _convert_to_arrays(training.get_moments(seed_index))


def restore_snapshot(training: Training, run: Run, state: Arrays, seed_index: int = 0) -> None:
    """Continue one seed of `training` from its shorter `run`. `state` holds its weights and moments.

    All seeds of a batch must be restored from runs of the same length.
    """
    training.load_state(state, seed_index)
    training.completed_epochs, training.cpu_seconds = len(run.scores), run.cpu_seconds
    for name, series in training.series.items():
        series[: len(run.scores), seed_index] = getattr(run, name)
