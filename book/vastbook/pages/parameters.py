"""A notebook's validated parameters, and the runs that they request."""

import ast
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from vastbook.pages.output import BUILD_VARIABLE
from vastlib.config import DOMAINS, MAX_AGENTS, MAX_EPOCHS, PAPER_DOMAINS, VARIANTS, Config, parsing
from vastlib.storage.run import Run
from vastlib.storage.store import Store
from vastlib.sweeps.paper import INSTANCES, Instance
from vastlib.sweeps.runner import MAX_SEEDS, MAX_WORKERS, SweepPlan, sweep

MAX_BUILD_SECONDS = 60  # the most training that a page may start while the book is built
RETRAINED_DIRECTORY = "retrained"  # of the runs that are trained again for their weights
Key = TypeVar("Key")


def _list_assigned_names(cell: str) -> list[str]:
    nodes = ast.walk(ast.parse(cell))
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def read_parameters(namespace: Mapping[str, Any]) -> "Parameters":
    """Return the parameters in `namespace`: pass `globals()` in the cell after the parameters cell.

    Raises a `TypeError` for a parameter that the notebook does not declare, of which papermill only warns.
    """
    cells = namespace.get("In", [])
    if len(cells) > 3 and cells[-2].startswith("# Parameters\n"):  # the cell that papermill injects
        declared = _list_assigned_names(cells[-3])
        for name in _list_assigned_names(cells[-2]):
            if name not in declared:
                raise TypeError(f"Unknown parameter {name!r}. {parsing.format_suggestion(name, declared)}")
    return Parameters(namespace)


def _resolve_runs_dir(value: object) -> str | os.PathLike[str]:
    """Return `value`, or by default the enclosing project's `runs`, or outside a project `runs` in this directory."""
    if value is None:
        cwd = Path.cwd()
        return next((path for path in (cwd, *cwd.parents) if (path / "book/fig8.ipynb").exists()), cwd) / "runs"
    if not isinstance(value, str | os.PathLike):  # the text is lost: 2027_01_09 arrives as 20270109, and 007 as 7
        raise TypeError(
            f"runs_dir must be a path; got the {type(value).__name__} {value!r}. Papermill's -p converts text that "
            "looks like a number or a boolean. Write `-p runs_dir ./NAME` or `-r runs_dir NAME`."
        )
    return value


class Parameters:
    """The parameters that notebooks share, parsed from `values` by name. `book/notebooks.md` describes them."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        def parse_optional(name: str, parse: Any, *limits: Any) -> Any:
            return None if values.get(name) is None else parse(name, values[name], *limits)

        agent_counts = [] if values.get("n") is None else parsing.parse_list(values["n"])
        self.agent_counts = list(dict.fromkeys(parsing.parse_integer("n", n, 1, MAX_AGENTS) for n in agent_counts))
        self.domain: str | None = parse_optional("domain", parsing.parse_name, DOMAINS)
        self.seed_count: int | None = parse_optional("seeds", parsing.parse_integer, 1, MAX_SEEDS)
        self.workers: int | None = parse_optional("workers", parsing.parse_integer, 1, MAX_WORKERS)
        self.fresh = bool(parse_optional("fresh", parsing.parse_boolean))
        self.settings: dict[str, Any] = {  # of every configuration
            "epochs": parse_optional("epochs", parsing.parse_integer, 1, MAX_EPOCHS),
            "device": parse_optional("device", parsing.parse_name, ("cpu", "cuda")) or "cpu",
        }
        variant = parse_optional("variant", parsing.parse_name, (*VARIANTS, "both"))
        self.variants = VARIANTS[::-1] if variant in (None, "both") else (variant,)
        self.store = Store(_resolve_runs_dir(values.get("runs_dir")))

    def select_instances(
        self, defaults: Sequence[Instance], allowed_domains: Sequence[str] = tuple(PAPER_DOMAINS)
    ) -> list[Instance]:
        """Return the instances that `n` and `domain` name, or else `defaults`. All must be of `allowed_domains`."""
        if self.domain:
            default_counts = [n for domain, n in defaults if domain == self.domain] or DOMAINS[self.domain].sizes[-1:]
            instances = [Instance(self.domain, n) for n in self.agent_counts or default_counts]
        elif len(allowed_domains) == 1:
            instances = [Instance(allowed_domains[0], n) for n in self.agent_counts] or list(defaults)
        else:
            by_count = {instance.n: instance for instance in INSTANCES}
            if unknown := [n for n in self.agent_counts if n not in by_count]:
                raise ValueError(
                    f"n={unknown[0]} names none of the paper's instances ({', '.join(map(str, by_count))}). "
                    f"Give its domain too, as in `-p domain battle -p n {unknown[0]}`."
                )
            instances = [by_count[n] for n in self.agent_counts] or list(defaults)
        for instance in instances:
            if instance.domain not in allowed_domains:
                raise ValueError(f"This page cannot show {instance}: domain must be {' or '.join(allowed_domains)}.")
        return instances

    def load_or_train(self, groups: Sequence[Mapping[Key, Config]]) -> dict[Key, list[Run]]:
        """Return each configuration's seeds under its key, and train those that are missing.

        Unless `seeds` is set, a group gets as many seeds as all of its members have stored, or two if that is none.
        """
        requests = []
        for group in groups:
            seeds = range(self.seed_count or min(map(self.store.count_seeds, group.values())) or 2)
            requests += [(key, Config.create(config, seed=seed)) for seed in seeds for key, config in group.items()]
        requests.sort(key=lambda request: request[1].seed)
        runs: dict[Key, list[Run]] = {key: [] for group in groups for key in group}
        for (key, _), run in zip(requests, self._run_sweep([config for _, config in requests], self.store)):
            runs[key].append(run)
        return runs

    def load_stored(self, configs: Mapping[Key, Config], allow_training: bool = True) -> dict[Key, list[Run]]:
        """Return each configuration's stored seeds, possibly none. If `seeds` is set, do as `load_or_train`."""
        if self.seed_count and allow_training:
            return self.load_or_train([configs])
        return {key: self.store.seeds(config) for key, config in configs.items()}

    def load_with_weights(self, configs: list[Config]) -> list[Run]:
        """Return a run with weights for each of `configs`.

        A stored run without weights is trained again into `retrained/`. On another processor the result is another
        run, so use nothing of the stored run with it.
        """
        runs = self._run_sweep(configs, self.store, quiet=True)
        missing = [run.config for run in runs if not run.has_weights]
        store = Store(self.store.directory / RETRAINED_DIRECTORY)
        retrained = iter(self._run_sweep(missing, store, quiet=True) if missing else ())
        return [run if run.has_weights else next(retrained) for run in runs]

    def _run_sweep(self, configs: list[Config], store: Store, quiet: bool = False) -> list[Run]:
        missing = [config for config in configs if self.fresh or not store.path(config).exists()]
        is_building = BUILD_VARIABLE in os.environ
        if missing and is_building and (seconds := sum(SweepPlan(store, missing).seconds)) > MAX_BUILD_SECONDS:
            raise RuntimeError(
                f"This page lacks {len(missing)} runs, which take about {seconds / 60:.0f} CPU minutes. Building the "
                f"book trains at most {MAX_BUILD_SECONDS} seconds per page. Run its notebook with papermill first."
            )
        # The kernel forwards the process's original stderr to the notebook too, and only that reaches the terminal.
        stream = sys.__stderr__ if os.name == "posix" and sys.__stderr__ else True
        progress = stream if missing or not (quiet or is_building) else False
        return sweep(configs, runs_dir=store, workers=self.workers, fresh=self.fresh, progress=progress)
