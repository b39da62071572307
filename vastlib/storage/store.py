"""A directory of runs, each found by its settings and its code. A run file is written once and never changed."""

import dataclasses
import itertools
import json
import shutil
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path

import numpy as np

from vastlib.config import Config
from vastlib.storage import files, naming, sidecars
from vastlib.storage.files import Arrays, StoreError
from vastlib.storage.fingerprint import compute_code_fingerprint, list_changed_parts
from vastlib.storage.naming import RESULTS_VERSION, RunFileName, build_run_prefix
from vastlib.storage.run import Run, decode_run, read_run

_MAX_LISTED_CHANGES = 5


class Store:
    """The runs in the directory `folder`. With `keep_weights=False`, new runs are stored without their weights."""

    checkpoint_seconds = 30.0  # between checkpoints; multiplied by the seconds that one takes to write, if over 1

    def __init__(self, folder: str | PathLike[str] = "runs", keep_weights: bool = True) -> None:
        self.directory, self.keep_weights = Path(folder).expanduser().resolve(), keep_weights
        self.work_directory = self.directory / ".work"  # checkpoints, locks and Slurm's logs

    def path(self, config: Config) -> Path:
        """Return the path of the run file of `config`, whether or not it exists."""
        return self.directory / str(naming.build_file_name(config))

    def get(self, config: Config) -> Run | None:
        """Return the run of `config`, or `None` if it is not stored or is outdated."""
        path = self.path(config)
        return self._load_run(config, path) if path.exists() else None

    def seeds(self, config: Config) -> list[Run]:
        """Return the stored runs of `config` with the seeds 0, 1, 2, … up to the first missing one."""
        return list(itertools.starmap(self._load_run, self._iterate_stored_seeds(config)))

    def count_seeds(self, config: Config) -> int:
        """Return the number of runs that `seeds` would return, without reading them."""
        return len(list(self._iterate_stored_seeds(config)))

    def runs(self) -> list[Run]:
        """Return every stored run once, including outdated ones. An unreadable file is skipped with a warning."""
        runs: dict[tuple[RunFileName, str], Run] = {}
        for path in sorted(self.directory.glob(f"*{naming.RUN_SUFFIX}")):
            if path.name.endswith(naming.SIDECAR_SUFFIXES):
                continue
            try:
                run = read_run(path)
            except OSError as error:
                warnings.warn(f"Skipped {path.name}: {error}", stacklevel=2)
                continue
            name = _build_expected_name(run)
            if (name, run.digest) not in runs or path.name == str(name):  # the original replaces a copy
                runs[name, run.digest] = run
        return list(runs.values())

    def count_outdated(self, configs: Iterable[Config]) -> int:
        """Count the `configs`, none of them stored, that have a run of another results version."""
        names = {name._replace(results_version=RESULTS_VERSION) for name in self._list_file_names()}
        return sum(naming.build_file_name(config) in names for config in configs)

    def describe_code_changes(self, configs: Iterable[Config]) -> list[str]:
        """Return sentences that say how the code of `configs`, none of them stored, differs from that of stored runs.

        Each configuration is compared with the stored run of the same settings whose code differs least.
        """
        names_by_seed = defaultdict(list)
        for name in self._list_file_names():
            names_by_seed[name.description, name.seed].append(name)
        sentences = []
        for config in configs:
            if not config.has_custom_components or config.code_version is not None:
                continue
            description, settings_digest = naming.build_description(config), naming.compute_config_digest(config, {})
            stored_fingerprints = []
            for name in names_by_seed[description, config.seed]:
                with suppress(OSError):
                    run = read_run(self.directory / str(name))
                    if naming.compute_config_digest(run.config, {}) == settings_digest:
                        stored_fingerprints.append(run.code_fingerprint)
            fingerprint = compute_code_fingerprint(config) if stored_fingerprints else {}
            changes = [list_changed_parts(stored, fingerprint) for stored in stored_fingerprints if stored]
            if changes and (parts := min(changes, key=len)):
                if (excess_count := len(parts) - _MAX_LISTED_CHANGES) > 0:
                    parts[_MAX_LISTED_CHANGES:] = [f"and {excess_count} more"]
                sentences.append(f"Stored runs of {description} are not used, as these changed: {'; '.join(parts)}.")
            elif stored_fingerprints and not changes:
                sentences.append(
                    f"Stored runs of {description} are not used, as they have no code fingerprint. "
                    f"If your code is unchanged, pass code_version={config.name!r} to use them."
                )
        return list(dict.fromkeys(sentences))

    def check_disk_space(self, size: float) -> None:
        """Create the directories. Raise a `StoreError` unless they are writable and have `size` bytes free."""
        try:
            self.work_directory.mkdir(parents=True, exist_ok=True)
            for directory in (self.directory, self.work_directory):
                tempfile.TemporaryFile(dir=directory).close()
        except OSError as error:
            raise StoreError(f"Cannot write to {self.directory}: {error.strerror}. Choose another runs_dir.") from error
        free_bytes = shutil.disk_usage(self.directory).free
        if size > free_bytes:
            raise StoreError(
                f"These runs need about {size / 1e6:,.0f} MB in {self.directory}, and {free_bytes / 1e6:,.0f} MB are "
                "free. Free some space, choose another runs_dir, or use keep_weights=False."
            )

    def list_missing_seeds(self, config: Config, seeds: Iterable[int]) -> list[int]:
        """Return those of `seeds` with which `config` has no run file."""
        return [seed for seed in seeds if not self.path(dataclasses.replace(config, seed=seed)).exists()]

    def get_work_path(self, config: Config, suffix: str) -> Path:
        """Return the path of a run's temporary file, such as its own checkpoint (".npz") or its job id (".job")."""
        return (self.work_directory / self.path(config).name).with_suffix(suffix)

    def write_run(self, config: Config, run: Run, moments: Arrays) -> None:
        """Store the finished `run` of `config` with Adam's `moments`."""
        path = self.path(config)
        if self.keep_weights:
            for suffix, arrays in zip(naming.SIDECAR_SUFFIXES, (run.read_weights(), moments)):
                sidecars.write_sidecar(naming.get_sidecar_path(path, suffix), run, arrays)
        files.write_arrays(path, run.to_arrays({}))  # last, because its existence marks the run as complete

    def write_checkpoint(
        self, path: Path, snapshots: Sequence[tuple[Run, Arrays]], failures: Mapping[int, str]
    ) -> None:
        """Write a batch to one file: each seed's run so far with its moments, or else its error message."""
        arrays = {"failures": np.array(json.dumps(list(failures.items())))}
        for run, moments in snapshots:
            arrays |= {
                f"{run.config.seed}/{name}": x for name, x in run.to_arrays(run.read_weights() | moments).items()
            }
        files.write_arrays(path, arrays, compress=False)

    def read_checkpoint(self, path: Path) -> tuple[list[Run], dict[int, str]]:
        """Return a batch's runs so far, whose weights include the moments, and the error messages by seed."""
        with files.read_arrays(path) as arrays:
            failures = dict(json.loads(arrays.pop("failures").item()))
            arrays_by_seed: dict[str, Arrays] = defaultdict(dict)
            for key, array in arrays.items():
                seed, name = key.split("/", 1)
                arrays_by_seed[seed][name] = array
            return [decode_run(seed_arrays, path) for seed_arrays in arrays_by_seed.values()], failures

    def split_checkpoint(self, config: Config, path: Path) -> None:
        """Copy the batch checkpoint at `path`, if it exists, to one checkpoint per missing run of `config`."""
        for run in self.read_checkpoint(path)[0] if path.exists() else ():
            if not self.path(seed_config := dataclasses.replace(config, seed=run.config.seed)).exists():
                run_path = self.get_work_path(seed_config, naming.RUN_SUFFIX)
                files.write_arrays(run_path, run.to_arrays(run.read_weights()), compress=False)

    def delete_run_checkpoints(self, config: Config, seeds: Iterable[int]) -> None:
        """Delete the single-run checkpoints of these `seeds` of `config`."""
        for seed in seeds:
            self.get_work_path(dataclasses.replace(config, seed=seed), naming.RUN_SUFFIX).unlink(missing_ok=True)

    def find_resume_points(self, config: Config, seeds: Iterable[int]) -> dict[int, tuple[int, Path]]:
        """Return, by seed, the epoch count and the path of its own checkpoint or else of its longest shorter run."""
        shorter_names = defaultdict(list)
        for name in sorted(self._list_file_names(), reverse=True):
            if name.epochs < config.epochs:
                shorter_names[name._replace(epochs=config.epochs)].append(name)
        points = {}
        for seed in seeds:
            name = naming.build_file_name(dataclasses.replace(config, seed=seed))
            if (path := self.work_directory / str(name)).exists():
                points[seed] = len(self._read_checked_run(path, is_checkpoint=True).scores), path
                continue
            for other in shorter_names[name]:
                path = self.directory / str(other)
                weights_path, moments_path = (naming.get_sidecar_path(path, s) for s in naming.SIDECAR_SUFFIXES)
                if path.exists() and sidecars.moments_match_weights(moments_path, weights_path):
                    epochs = {"epochs": other.epochs, "decay_epochs": config.get_identity().get("decay_epochs")}
                    if self._load_run(Config.create(config, seed=seed, **epochs), path).has_weights:
                        points[seed] = other.epochs, path
                        break
        return points

    def read_resume_state(self, path: Path) -> tuple[Run, Arrays]:
        """Return the run at a `path` from `find_resume_points`, and its weights together with Adam's moments."""
        run = read_run(path)
        if path.parent == self.work_directory:
            return run, run.read_weights()
        weights, moments = (sidecars.read_sidecar(naming.get_sidecar_path(path, s)) for s in naming.SIDECAR_SUFFIXES)
        return run, weights | moments

    def _list_file_names(self) -> list[RunFileName]:
        paths = self.directory.glob(f"*{naming.RUN_SUFFIX}")
        return [name for path in paths if (name := naming.parse_file_name(path.name))]

    def _iterate_stored_seeds(self, config: Config) -> Iterator[tuple[Config, Path]]:
        for seed in itertools.count():
            seed_config = dataclasses.replace(config, seed=seed)
            if not (path := self.path(seed_config)).exists():
                return
            yield seed_config, path

    def _load_run(self, config: Config, path: Path) -> Run:
        """Read a run, and give it `config`, which holds the custom objects and not only their labels."""
        return dataclasses.replace(self._read_checked_run(path), config=config)

    def _read_checked_run(self, path: Path, is_checkpoint: bool = False) -> Run:
        run, name = read_run(path), naming.parse_file_name(path.name)
        expected = _build_expected_name(run)
        if is_checkpoint and name and expected.epochs < name.epochs:
            expected = expected._replace(epochs=name.epochs)
        if name != expected:
            raise StoreError(f"{path} holds another run than its name says. Move it out of the directory.")
        return run


def _build_expected_name(run: Run) -> RunFileName:
    return RunFileName(build_run_prefix(run.config), run.config.epochs, run.results_version)
