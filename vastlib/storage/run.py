"""A finished run: its settings, its series and its weights."""

from __future__ import annotations

import json
import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vastlib.config import Config
from vastlib.storage import files, metadata, naming, sidecars
from vastlib.storage.files import Arrays, StoreError
from vastlib.storage.fingerprint import Fingerprint
from vastlib.storage.naming import RESULTS_VERSION

if TYPE_CHECKING:
    from vastlib.method.learner import Learner
    from vastlib.method.networks import Policy
    from vastlib.training.acting import Actor

FORMAT_VERSION = 2  # a superset of format 1

# The storage keys, each with the attribute of `Run` that it holds.
_SERIES_KEYS = {"scores": "scores", "diversity": "diversity", "errors": "errors"}
_METADATA_KEYS = {
    "results_version": "results_version",
    "cpu_seconds": "cpu_seconds",
    "precision": "precision",
    "sizes": "sizes",
    "versions": "versions",
    "interface": "interface",
    "code_fingerprint": "code_fingerprint",
    "weights_digest": "weights_digest",
}
_METADATA_ARRAY, _WEIGHTS_PREFIX = "about", "weights/"


def compute_final_mean(series: np.ndarray) -> float:
    """Return the mean of the last 5% of `series`, or NaN if it is empty."""
    return float(series[-math.ceil(len(series) / 20) :].mean()) if len(series) else math.nan


@dataclass(eq=False)
class Run:
    """The result of training."""

    config: Config
    """The settings."""
    scores: np.ndarray = field(repr=False)
    """One score per epoch: the mean of the episodes played after its update."""
    diversity: np.ndarray | None = field(repr=False)
    """One division diversity per epoch; `None` for a flat method."""
    cpu_seconds: float
    """The CPU time that training took."""
    sizes: dict[str, Any] = field(repr=False)
    versions: dict[str, str] = field(repr=False)
    """The versions of Python and of the libraries that trained it."""
    precision: str = field(default="float32", repr=False)
    results_version: int = field(default=RESULTS_VERSION, repr=False)
    weights: Arrays | Path = field(default_factory=dict, repr=False)  # or the file that may hold them
    interface: dict[str, Any] | None = field(default=None, repr=False)  # the spaces of an external environment
    errors: np.ndarray | None = field(default=None, repr=False)
    """Under PPO, one per epoch: the critic's mean squared error on new episodes, over their returns' variance."""
    code_fingerprint: Fingerprint = field(default_factory=dict, repr=False)  # at the time of training
    weights_digest: str | None = field(default=None, repr=False)  # None for a run from before digests

    @property
    def digest(self) -> str:
        """A hexadecimal digest of the series and the weights. It differs if the same settings gave another result."""
        return files.compute_array_digest(self._get_series() | {"weights": np.array(self.weights_digest or "")})

    @property
    def outdated(self) -> bool:
        """Whether it was trained with another results version than the current one."""
        return self.results_version != RESULTS_VERSION

    @property
    def final_score(self) -> float:
        """The mean score over the last 5% of the epochs."""
        return compute_final_mean(self.scores)

    @property
    def has_weights(self) -> bool:
        """Whether the weights of exactly this run are available."""
        return sidecars.weights_match_run(self.weights, self) if isinstance(self.weights, Path) else bool(self.weights)

    @cached_property
    def policy(self) -> Policy:
        """A torch module from an agent's observations, (..., features), to its action probabilities."""
        from vastlib.training.restore import restore_policy

        return restore_policy(self.config, self.sizes, self.read_weights())

    @cached_property
    def learner(self) -> Learner:
        """All the trained networks: `policy`, `q`, `operator` and `strategy`."""
        from vastlib.training.restore import restore_learner

        return restore_learner(self.config, self.sizes, self.read_weights())

    def act(self, observations: Mapping, infos: Mapping | None = None, greedy: bool = False) -> dict:
        """PettingZoo's dictionary of actions for its dictionary of observations, sampled or `greedy`.

        Masks in the observations or in `infos` are obeyed. With a `history` over 1, call `reset` between episodes.
        """
        return self._actor.act(observations, infos, greedy)

    def reset(self, seed: int | None = None, env: Any = None) -> None:
        """Start an episode for `act`, whose samples `seed` fixes.

        With `env`, `act` returns actions for exactly `env.agents`. That leaves out terminated agents, and allows names
        that differ from those in training.
        """
        self._actor.reset(seed, env)

    @cached_property
    def _actor(self) -> Actor:
        from vastlib.training.acting import Actor

        return Actor(self.config, self.policy, self.sizes, self.interface)

    def read_weights(self) -> Arrays:
        """Return the weights by state-dict key, or raise a `FileNotFoundError` unless `has_weights`."""
        if self.has_weights:
            return sidecars.read_sidecar(self.weights) if isinstance(self.weights, Path) else self.weights
        reason = "were not kept"
        if isinstance(self.weights, Path):
            exists = self.weights.exists()
            reason += f" ({self.weights} {'is damaged or belongs to another run' if exists else 'does not exist'})"
        raise FileNotFoundError(f"This run's weights {reason}. vastlib.train(run.config) trains it again.")

    def save(self, path: str | PathLike[str]) -> None:
        """Write the run and its weights to one `.npz` file at `path`, which `vastlib.load` opens.

        A run without weights never replaces a file that has weights: that raises a `FileExistsError`.
        """
        path = Path(path).expanduser()
        if path.name.endswith(naming.SIDECAR_SUFFIXES):
            raise ValueError(
                f"path must not end in {' or '.join(naming.SIDECAR_SUFFIXES)}, as a store's do; got {path}."
            )
        weights = self.read_weights() if self.has_weights else {}
        if not weights and path.exists() and path.stat().st_size and read_run(path).has_weights:
            raise FileExistsError(f"{path} has weights, and this run has none. Choose another path, or delete it.")
        files.write_arrays(path, self.to_arrays(weights))

    def to_arrays(self, weights: Arrays) -> Arrays:
        """Return the arrays of the run's file, with `weights` embedded."""
        entries = {key: value for key, name in _METADATA_KEYS.items() if (value := getattr(self, name)) is not None}
        text = json.dumps({"format": FORMAT_VERSION, **metadata.encode_config(self.config), **entries})
        embedded = {_WEIGHTS_PREFIX + name: array for name, array in weights.items()}
        return {_METADATA_ARRAY: np.array(text), **self._get_series(), **embedded}

    def _get_series(self) -> Arrays:
        return {key: values for key, name in _SERIES_KEYS.items() if (values := getattr(self, name)) is not None}


def decode_run(arrays: Arrays, path: Path) -> Run:
    """Return the run whose `to_arrays` gave `arrays`. Without embedded weights, they are looked for beside `path`."""
    entries, prefix = json.loads(arrays[_METADATA_ARRAY].item()), _WEIGHTS_PREFIX
    weights = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
    fields: dict[str, Any] = {name: arrays.get(key) for key, name in _SERIES_KEYS.items()}
    fields |= {name: entries[key] for key, name in _METADATA_KEYS.items() if key in entries}
    run = Run(
        metadata.decode_config(entries, fields.get("code_fingerprint", {})),
        weights=weights or naming.get_sidecar_path(path, naming.WEIGHTS_SUFFIX),
        **fields,
    )
    if run.scores.shape != (run.config.epochs,):
        raise ValueError(f"it has {run.scores.size} scores for {run.config.epochs} epochs")
    return run


def read_run(path: Path) -> Run:
    """Return the run in the file at `path`, or raise a `StoreError` if it holds none."""
    with files.read_arrays(path) as arrays:
        if (version := json.loads(arrays[_METADATA_ARRAY].item())["format"]) <= FORMAT_VERSION:
            return decode_run(arrays, path)
    raise StoreError(f"{path} has format {version}, and this vastlib reads up to {FORMAT_VERSION}. Upgrade vastlib.")


def load(path: str | PathLike[str]) -> Run:
    """Return the run at `path`, a file from a store or from `run.save`. Loading executes nothing from the file."""
    run = read_run(Path(path).expanduser())
    if run.outdated:
        message = f"{path} has results version {run.results_version}; the current one is {RESULTS_VERSION}."
        warnings.warn(message, stacklevel=2)
    return run
