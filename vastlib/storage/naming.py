"""Build and parse the names of all files in a store.

A run file is `<prefix>_e<epochs>_r<results version>.npz`, where the prefix is `<description>_s<seed>_<digest>`.
"""

import hashlib
import json
import re
from pathlib import Path
from typing import NamedTuple

from vastlib.config import PPO_METHODS, Config, CustomComponent
from vastlib.storage.fingerprint import Fingerprint, compute_code_fingerprint

RESULTS_VERSION = 1  # increment it with any fix that changes what a run learns
RUN_SUFFIX, WEIGHTS_SUFFIX, MOMENTS_SUFFIX = ".npz", ".weights.npz", ".adam.npz"
SIDECAR_SUFFIXES = (WEIGHTS_SUFFIX, MOMENTS_SUFFIX)


class RunFileName(NamedTuple):
    """The fields of a run file's name."""

    prefix: str
    epochs: int
    results_version: int = RESULTS_VERSION

    def __str__(self) -> str:
        return f"{self.prefix}_e{self.epochs}_r{self.results_version}{RUN_SUFFIX}"

    @property
    def description(self) -> str:
        """The prefix without the seed and the digest."""
        return self.prefix.rsplit("_", 2)[0]

    @property
    def seed(self) -> int:
        return int(self.prefix.rsplit("_", 2)[1].removeprefix("s"))


def parse_file_name(name: str) -> RunFileName | None:
    """Return the fields of a run file's `name`, or `None` for a sidecar or any other file."""
    match = re.fullmatch(r"(.+_s\d+_[0-9a-f]{10})_e(\d+)_r(\d+)\.npz", name)
    return RunFileName(match[1], int(match[2]), int(match[3])) if match else None


def build_file_name(config: Config) -> RunFileName:
    """Return the name of the run file of `config`."""
    return RunFileName(build_run_prefix(config), config.epochs)


def build_run_prefix(config: Config) -> str:
    """Return the prefix that runs share if they differ only in `epochs`."""
    uses_fingerprint = config.has_custom_components and config.code_version is None
    digest = compute_config_digest(config, compute_code_fingerprint(config) if uses_fingerprint else {})
    return f"{build_description(config)}_s{config.seed}_{digest}"


def compute_config_digest(config: Config, fingerprint: Fingerprint) -> str:
    """Return the digest of the code `fingerprint` and of the effective settings of `config` except `epochs`."""
    identity = config.get_identity()
    del identity["epochs"]
    if config.code_version == config.name:  # the identity of runs from before fingerprints, when `name` was the version
        identity.pop("code_version", None)
    if fingerprint:
        identity["code"] = sorted(fingerprint.values())  # the keys hold module names, which change when a file moves
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]


def build_description(config: Config) -> str:
    """Return the readable start of a file name: the label, the domain and N, the method, and the variant."""
    method = f"vast-{config.operator}-{config.assignment}-k{config.k}" if config.is_vast else config.method
    if config.learner == "ppo" and config.method not in PPO_METHODS:
        method += "-ppo"
    variant = "paper"
    if released := set(config.released_switches) - {"battle_gamma"}:
        all_released = Config.create(config, variant="released", **dict.fromkeys(config.get_switches()))
        variant = "released" if released == set(all_released.released_switches) - {"battle_gamma"} else "mixed"
    label = f"{config.name}-" if config.name and config.has_custom_components else ""
    domain = "n" if isinstance(config.domain, CustomComponent) else config.domain
    return re.sub(r"[^a-z0-9_-]+", "-", f"{label}{domain}{config.n}_{method}".lower())[:150] + f"_{variant}"


def get_sidecar_path(run_path: Path, suffix: str) -> Path:
    """Return the path of the weights or of the moments, by `suffix`, of the run file at `run_path`."""
    return run_path.with_suffix(suffix)


def get_run_path(weights_path: Path) -> Path:
    """Return the path of the run file whose weights are at `weights_path`."""
    return weights_path.with_name(weights_path.name.removesuffix(WEIGHTS_SUFFIX) + RUN_SUFFIX)
