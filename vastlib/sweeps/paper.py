"""The configurations of the paper's figures."""

from typing import Any, NamedTuple

from vastlib.config import DOMAINS, PAPER_DOMAINS, VARIANTS, Config


class Instance(NamedTuple):
    """A domain with its number of agents, such as Warehouse[16]."""

    domain: str
    n: int

    def __str__(self) -> str:
        return f"{DOMAINS[self.domain].title}[{self.n}]"


class Method(NamedTuple):
    """The settings that distinguish the curves of one panel. `str` gives the curve's label, such as VAST(¼)."""

    method: str
    operator: str | None = None
    assignment: str = "metagrad"
    eta: float | None = None

    def __str__(self) -> str:
        if self.method != "vast":
            return self.method.upper()
        parts = [
            str(self.operator).upper() if self.operator != "qtran" else "",
            self.assignment.title() if self.assignment != "metagrad" else "",
            {1 / 4: "¼", 1 / 2: "½"}.get(self.eta or 0, f"{self.eta:.3g}"),
        ]
        return f"VAST({', '.join(filter(None, parts))})"

    def build_config(self, instance: Instance, **settings: Any) -> Config:
        """Return this method's configuration on `instance`, with further `settings`. An η below 1/N becomes 1/N."""
        eta = self.eta and max(self.eta, 1 / instance.n)
        return Config.create(**instance._asdict(), **self._replace(eta=eta)._asdict(), **settings)


def make_vast_method(eta: float, operator: str = "qtran", assignment: str = "metagrad") -> Method:
    """Return VAST with the sub-team ratio `eta`, and by default the paper's `operator` and `assignment`."""
    return Method("vast", operator, assignment, eta)


VAST_QUARTER, VAST_HALF = make_vast_method(1 / 4), make_vast_method(1 / 2)
QMIX, QTRAN, IL = BASELINES = Method("qmix"), Method("qtran"), Method("il")
MAIN_METHODS = (VAST_QUARTER, VAST_HALF, *BASELINES)
OPERATOR_METHODS = tuple(make_vast_method(1 / 2, operator) for operator in ("il", "vdn", "qmix", "qtran"))
RULE_METHODS = tuple(make_vast_method(1 / 4, assignment=name) for name in ("random", "fixed", "spatial"))
INSTANCES = [Instance(name, n) for name, spec in PAPER_DOMAINS.items() for n in spec.sizes]
SMALL_INSTANCES, MEDIUM_INSTANCES, LARGE_INSTANCES = (INSTANCES[size_index::3] for size_index in range(3))


class FigureSpec(NamedTuple):
    """A figure's panels, its curves, and the attribute of `Run` that it plots."""

    instances: list[Instance]
    methods: tuple[Method, ...]
    series: str = "scores"

    def get_methods(self, instance: Instance) -> list[Method]:
        """Return the methods that can run on `instance`: Spatial needs positions."""
        has_positions = DOMAINS[instance.domain].has_positions
        return [method for method in self.methods if has_positions or method.assignment != "spatial"]


FIGURES = {
    3: FigureSpec(SMALL_INSTANCES, OPERATOR_METHODS),
    4: FigureSpec(SMALL_INSTANCES + LARGE_INSTANCES, MAIN_METHODS),
    5: FigureSpec(LARGE_INSTANCES, (VAST_QUARTER, *RULE_METHODS, *BASELINES)),
    8: FigureSpec(INSTANCES, MAIN_METHODS),
    9: FigureSpec(LARGE_INSTANCES, (VAST_QUARTER, VAST_HALF), "diversity"),
}


def list_curves() -> list[tuple[Instance, Method]]:
    """Return the 62 distinct curves of the figures, ordered by instance."""
    pairs = [
        (instance, method)
        for figure in FIGURES.values()
        for instance in figure.instances
        for method in figure.get_methods(instance)
    ]
    return sorted(dict.fromkeys(pairs), key=lambda pair: INSTANCES.index(pair[0]))


def build_configs(variants: tuple[str, ...] = VARIANTS, **settings: Any) -> list[Config]:
    """Return the configurations of the 62 curves in each of `variants`, with further `settings`."""
    return [
        method.build_config(instance, variant=variant, **settings)
        for instance, method in list_curves()
        for variant in variants
    ]
