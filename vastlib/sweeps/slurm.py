"""`Slurm`: the resources that each job requests, and their sbatch options."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from vastlib.config import parsing

_FIELDS_BY_OPTION = {
    "partition": "partition",
    "time": "minutes",
    "mem": "memory_gb",
    "account": "account",
    "qos": "qos",
}
# The sweep depends on these options to start, find, signal and requeue its jobs.
RESERVED_OPTIONS = (
    *("array", "clusters", "error", "job-name", "no-requeue", "nodes", "ntasks", "ntasks-per-node", "open-mode"),
    *("output", "parsable", "quiet", "signal", "test-only", "wait", "wrap"),
)
_GPU_OPTIONS = {"gres", "gpus", "gpus-per-node", "gpus-per-task"}


@dataclass
class Slurm:
    """The resources that each job requests. The store must be on a file system that the nodes share."""

    partition: str | None = None
    """By default the cluster's."""
    minutes: int = 60
    """The time limit. A job that reaches it is requeued, and resumes from its checkpoint."""
    memory_gb: float = 2
    """The host memory per job, which also limits a batch of seeds."""
    account: str | None = None
    """The account to charge. By default the user's."""
    qos: str | None = None
    """The quality of service. By default the cluster's."""
    gpus: int | str | None = None
    """The GPUs per job: a count, a type (`"a100"`) or both (`"a100:2"`). By default one if `device="cuda"`."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Other sbatch options by their long names, such as `{"constraint": "avx512"}`. `True` gives a flag."""

    def __post_init__(self) -> None:
        # Slurm may send its signal a minute early, and a run must reach a checkpoint before that.
        self.minutes = parsing.parse_integer("minutes", self.minutes, 3, 525_600)
        self.memory_gb = parsing.parse_number("memory_gb", self.memory_gb, 0.1, 100_000)
        for name in ("partition", "account", "qos"):
            if (value := getattr(self, name)) is not None:
                setattr(self, name, _parse_text(name, value))
        if self.partition is not None:
            self.partition = re.sub(r"\s*,\s*", ",", self.partition)
        if self.gpus is not None:
            self.gpus = _parse_gpus(self.gpus)
        if not isinstance(self.options, Mapping):
            raise TypeError(f"options must be a dictionary such as {{'constraint': 'avx512'}}; got {self.options!r}.")
        self.options = {
            _parse_option_name(name): value is True or _parse_text(f"options[{name!r}]", value)
            for name, value in self.options.items()
            if value is not None and value is not False
        }
        if self.gpus is not None and (conflicts := _GPU_OPTIONS & self.options.keys()):
            raise ValueError(f"gpus={self.gpus!r} conflicts with the sbatch option {min(conflicts)!r}. Give only one.")


def _parse_text(name: str, value: object) -> str:
    # A line break would end the #SBATCH comment, and the rest would run as a shell command.
    if not isinstance(value, str | int | float | os.PathLike) or not (text := str(value).strip()).isprintable():
        raise ValueError(f"{name} must be one line of text; got {value!r}.")
    if not text:
        raise ValueError(f"{name} must not be empty; got {value!r}.")
    return text


def _parse_gpus(value: object) -> str:
    """Return `[type:]count`."""
    text = "".join(str(value).split())
    match = re.fullmatch(r"(?:gpu:)?(?:(?P<type>[\w.-]*[A-Za-z][\w.-]*)(?::|$))?(?P<count>[1-9]\d*)?", text)
    if isinstance(value, bool) or not match or not any(match.groups()):
        raise ValueError(f"gpus must be a positive count, a type such as 'a100', or both as 'a100:2'; got {value!r}.")
    return ":".join(filter(None, [match["type"], match["count"] or "1"]))


def _parse_option_name(value: object) -> str:
    name = str(value).strip().lower().removeprefix("--").replace("_", "-")
    if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
        raise ValueError(f"An sbatch option must be given by its long name, such as 'constraint'; got {value!r}.")
    for option in (*_FIELDS_BY_OPTION, *RESERVED_OPTIONS):
        if option.startswith(name):  # sbatch accepts abbreviations
            reason = f"Use {_FIELDS_BY_OPTION[option]}" if option in _FIELDS_BY_OPTION else "The sweep depends on it"
            raise ValueError(f"The sbatch option {value!r} cannot be given in options. {reason}.")
    return name


def build_sbatch_options(slurm: Slurm, needs_gpu: bool) -> dict[str, Any]:
    """Return the values of the sbatch options by long name. `needs_gpu` implies one GPU unless `slurm` requests any."""
    options: dict[str, Any] = {"time": slurm.minutes, "cpus-per-task": 1}
    options |= {name: value for name in ("partition", "account", "qos") if (value := getattr(slurm, name))}
    if not {"mem-per-cpu", "mem-per-gpu"} & slurm.options.keys():  # each excludes --mem
        options["mem"] = f"{round(slurm.memory_gb * 1024)}MB"
    if slurm.gpus or (needs_gpu and not _GPU_OPTIONS & slurm.options.keys()):
        options["gres"] = f"gpu:{slurm.gpus or 1}"  # unlike --gpus-per-node, it works without select/cons_tres
    return options | dict(slurm.options)
