"""The settings of one run: their validation and their derived defaults."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import InitVar, dataclass, field
from typing import Any, Self

from vastlib.config import parsing
from vastlib.config.components import CustomComponent, DomainSpec, count_possible_agents
from vastlib.config.parsing import MAX_AGENTS
from vastlib.config.warehouse_layout import build_warehouse_layout, parse_warehouse_layout

PAPER_DOMAINS = {
    "warehouse": DomainSpec("Warehouse", (4, 8, 16), 3_000, True),
    "battle": DomainSpec("Battle", (20, 40, 80), 2_000, True),
    "squeeze": DomainSpec("GaussianSqueeze", (200, 400, 800), 10_000, False, True),
}
DOMAINS = PAPER_DOMAINS | {"planted": DomainSpec("Planted", (16,), 1_000, False, True)}
OPERATORS = ("il", "vdn", "qmix", "qtran")
LEARNED_ASSIGNMENTS, RULE_ASSIGNMENTS = ("metagrad", "synergy"), ("random", "fixed", "spatial")
ASSIGNMENTS = (*LEARNED_ASSIGNMENTS, *RULE_ASSIGNMENTS)
PPO_METHODS = ("ippo", "mappo")
METHODS = ("vast", *OPERATORS, *PPO_METHODS)
LEARNERS = ("a2c", "ppo")
PPO_DEFAULTS = {
    "passes": 2,
    "minibatches": 4,
    "ratio_clip": 0.2,
    "entropy": 0.01,
    "gae_lambda": 0.8,
    "policy_boost": 3.0,
}
VARIANTS = ("paper", "released")
MAX_EPOCHS = 10_000_000
COMPONENT_SETTINGS = ("domain", "operator", "assignment", "team_reward", "positions")
DERIVED_SETTINGS = ("n", "operator", "eta", "epochs", "learner", *PPO_DEFAULTS)  # other settings can decide these
_EXTERNAL_TITLE = "your environment"
_DOMAIN_TITLE_BY_SETTING = {"layout": "Warehouse", "mu": "GaussianSqueeze", "sigma": "GaussianSqueeze"}
_DOMAIN_TITLE_BY_SETTING |= dict.fromkeys(("team_reward", "max_steps", "positions"), _EXTERNAL_TITLE)


def count_subteams(eta: float, n: int) -> int:
    """Return K = ⌈ηN⌉, with a tolerance for rounding errors: 0.07 * 100 is 7.000000000000001."""
    if eta * n < 1 - 1e-6:
        raise ValueError(f"eta must be in [1/N, 1], which is [1/{n}, 1] here; got {eta:g}.")
    return math.ceil(eta * n * (1 - 1e-7))


@dataclass(frozen=True)
class Config:
    """Everything that decides a run's result. Names may be in any letter case, and numbers may be text.

    An override, by `Config.create(config, ...)`, `train(config, ...)` or `dataclasses.replace`, gives what the same
    keywords would give from scratch: defaults that depend on other settings are derived again.
    """

    # The arguments for DERIVED_SETTINGS as the user gave them. It must be the first field: see __new__.
    _arguments: InitVar[dict[str, Any] | None] = field(default=None, kw_only=True)

    domain: Any
    """`warehouse`, `battle`, `squeeze` (or `GaussianSqueeze`), `planted`, a function that returns a new PettingZoo
    `ParallelEnv`, or a subclass of `Domain`."""
    n: int = None  # type: ignore[assignment]
    """The number of agents N, up to 20,000. By default the paper's smallest, or all `possible_agents`."""
    method: str = "vast"
    """`vast`, or a flat baseline: `il`, `vdn`, `qmix`, `qtran`, `ippo` or `mappo`. Flat methods ignore `operator`,
    `assignment` and `eta`."""
    operator: Any = None
    """VAST's operator Ψ: `il`, `vdn`, `qmix`, by default `qtran`, or a custom `Operator`."""
    assignment: Any = "metagrad"
    """VAST's strategy X: `metagrad`, `random`, `fixed`, `spatial`, `synergy`, or a custom `Strategy`."""
    eta: float = None  # type: ignore[assignment]
    """The sub-team ratio η in [1/N, 1], for K = ⌈ηN⌉ sub-teams. By default 1/4 (1/N below four agents)."""
    variant: str = "paper"
    """`paper` follows the paper's text, `released` its authors' code."""
    epochs: int = None  # type: ignore[assignment]
    """The number of updates. By default the paper's: 3,000, 2,000 or 10,000; 1,000 in other environments."""
    seed: int = 0
    """Fixes the weights, the episodes and the sub-teams."""

    episodes: int = 10
    """Episodes per epoch."""
    learning_rate: float = 0.001
    """Adam's learning rate."""
    clip: float = 1.0
    """The largest gradient norm of a group of weights; `inf` for no clipping."""
    gamma: float | None = None
    """The discount γ. By default 0.95, but see `battle_gamma`."""
    trace_decay: float = 1.0
    """λ of the critic's target; 1 is the Monte Carlo return."""
    history: int = 1
    """How many of its last observations an agent sees, with its actions between them."""
    agent_hidden: int = 64
    """The width of π's and Q's hidden layers."""
    central_hidden: int = 128
    """The width of Ψ's and X's hidden layers."""
    device: str = "cpu"
    """Where training runs: `cpu` or `cuda`."""

    layout: str | None = None
    """Warehouse's floor plan as text. By default the paper's, or one in its style."""
    mu: float = 400.0
    """GaussianSqueeze's μ in the reward ζ · exp(−(ζ − μ)² / σ²)."""
    sigma: float = 200.0
    """GaussianSqueeze's σ."""

    name: str | None = None
    """An optional label for a run with custom components. It begins the run's file name."""
    code_version: str | int | None = None
    """Replaces the fingerprint of your code and its arguments in the store. You must then change it when they do."""
    team_reward: Any = "mean"
    """In an external environment: the `mean` or `sum` of the present agents' rewards, or a function of them by name."""
    max_steps: int = 1000
    """In an external environment: an episode that has not ended by then is truncated."""
    positions: Any = None
    """In an external environment, for Spatial: a function from it to a dictionary of each agent's (x, y)."""

    learner: str = "a2c"
    """`a2c`, the paper's actor-critic, or `ppo`. The methods `ippo` and `mappo` always use PPO."""
    passes: int = None  # type: ignore[assignment]
    """PPO's passes over each batch. By default 2."""
    minibatches: int = None  # type: ignore[assignment]
    """PPO's steps per pass. By default 4, or as many as leave each 50 time steps."""
    ratio_clip: float = None  # type: ignore[assignment]
    """PPO's ε. By default 0.2."""
    entropy: float = None  # type: ignore[assignment]
    """The weight of PPO's entropy bonus at the start. By default 0.01."""
    gae_lambda: float = None  # type: ignore[assignment]
    """λ of PPO's advantages, and of the critic's target except with QMIX or a custom operator. By default 0.8."""
    policy_boost: float = None  # type: ignore[assignment]
    """Under PPO the policy's rate starts at this multiple of `learning_rate`. By default 3."""
    decay_epochs: int | None = None
    """Under PPO the policy's rate and the bonus fall linearly to 0 over so many epochs. By default `epochs`."""
    bonus_epochs: int = 3000
    """Under PPO the entropy bonus reaches 0 after at most this many epochs."""

    # The switches. Each is `paper` or `released`, and follows `variant` by default.
    first_step: str | None = None
    """Released: the update sees an episode's first step with later observations and a later state."""
    battle_healing: str | None = None
    """Health regained per step. Paper: 0.01. Released: 0.1."""
    battle_gamma: str | None = None
    """Battle's default γ. Paper: 0.95. Released: 0.99."""
    clipping: str | None = None
    """Released: only the critic's gradient is clipped."""
    qtran_target: str | None = None
    """Released: QTRAN's target is the return times its number of inputs."""
    qtran_penalties: str | None = None
    """Released: QTRAN's first penalty squares V_tot alone, and V_tot passes gradients to its inputs."""
    il_critic: str | None = None
    """Released: flat IL has a value head on π in place of Q, and takes one unclipped step."""
    dead_agents: str | None = None
    """Released: dead agents count in the critic's and the assignment's losses."""
    spatial_clusters: str | None = None
    """Spatial's number of clusters. Paper: ⌈K/2⌉. Released: K."""

    def __new__(cls, *args: Any, **settings: Any) -> Self:
        # dataclasses.replace passes the caller's keywords first, and then the copied fields in the order of their
        # declaration. So the keywords before `_arguments` are the overrides, even if they equal a derived value.
        config, names = super().__new__(cls), list(settings)
        if "_arguments" in settings:
            vars(config)["_overrides"] = names[: names.index("_arguments")]
        return config

    @classmethod
    def create(cls, *args: Any, **settings: Any) -> Self:
        """Return `Config(*args, **settings)`, or override `settings` in a `Config` that is the only argument.

        The error for a misspelt keyword suggests the closest setting.
        """
        for name in settings:
            if name not in _DEFAULTS:
                raise TypeError(f"Unknown setting {name!r}. {parsing.format_suggestion(name, _DEFAULTS)}")
        if len(args) == 1 and isinstance(args[0], cls):
            return dataclasses.replace(args[0], **settings)
        return cls(*args, **settings)

    def __post_init__(self, copied_arguments: dict[str, Any] | None) -> None:
        values = vars(self)  # writable, although the dataclass is frozen
        overrides, agent_count = values.pop("_overrides", ()), self.n
        values |= {name: value for name, value in (copied_arguments or {}).items() if name not in overrides}
        arguments = {name: values[name] for name in DERIVED_SETTINGS}
        if self.n is None and "domain" not in overrides:  # the same environment need not be created again
            values["n"] = agent_count
        self._parse_settings()
        values["_arguments"] = {name: None if value is None else values[name] for name, value in arguments.items()}
        if self.method in PPO_METHODS:
            values["learner"] = "ppo"
        if not self.is_vast:
            values["operator"] = "il" if self.method in PPO_METHODS else self.method
        self._check_learner_settings()
        self._check_domain_settings()
        if self.learner != "ppo":
            values |= dict.fromkeys(PPO_DEFAULTS)

    def _parse_settings(self) -> None:
        """Replace each setting by its parsed value, or by its default."""

        def parse(setting: str, parser: Callable[..., Any], *limits: Any, default: Any = None, **options: bool) -> None:
            value = getattr(self, setting)
            if value is None and default is None and _DEFAULTS[setting] is None:  # an optional setting
                return
            vars(self)[setting] = parser(setting, default if value is None else value, *limits, **options)

        parse("domain", parsing.parse_component, DOMAINS)
        parse("positions", parsing.parse_component, ())
        if self.n is None and self.has_external_environment:
            vars(self)["n"] = count_possible_agents(self.domain)
        parse("n", parsing.parse_integer, 1, MAX_AGENTS, default=self.domain_spec.sizes[0])
        parse("method", parsing.parse_name, METHODS)
        parse("operator", parsing.parse_component, OPERATORS, default="qtran")
        parse("assignment", parsing.parse_component, ASSIGNMENTS)
        parse("eta", parsing.parse_number, 0, 1, above=True, default=max(1 / 4, 1 / self.n))
        parse("variant", parsing.parse_name, VARIANTS)
        parse("epochs", parsing.parse_integer, 0, MAX_EPOCHS, default=self.domain_spec.epochs)
        parse("seed", parsing.parse_integer, 0, 2**32 - 1)  # torch's generator ignores higher bits
        parse("episodes", parsing.parse_integer, 1, 10_000)
        parse("learning_rate", parsing.parse_number, 0, 1e30, above=True)
        parse("clip", parsing.parse_number, 0, math.inf, above=True)
        parse("gamma", parsing.parse_number, 0, 1)
        parse("trace_decay", parsing.parse_number, 0, 1)
        parse("history", parsing.parse_integer, 1, 100)
        parse("agent_hidden", parsing.parse_integer, 1, 8192)
        parse("central_hidden", parsing.parse_integer, 1, 8192)
        parse("device", parsing.parse_name, ("cpu", "cuda"))
        parse("layout", lambda _, text: parse_warehouse_layout(text))
        parse("mu", parsing.parse_number, 0, 1e9)
        parse("sigma", parsing.parse_number, 1e-9, 1e9)
        parse("name", parsing.parse_label)
        parse("code_version", parsing.parse_version)
        parse("team_reward", parsing.parse_component, ("mean", "sum"))
        parse("max_steps", parsing.parse_integer, 1, 1_000_000)
        parse("learner", parsing.parse_name, LEARNERS)
        for setting, maximum in (("passes", 100), ("minibatches", 1000)):
            parse(setting, parsing.parse_integer, 1, maximum, default=PPO_DEFAULTS[setting])
        for setting in ("ratio_clip", "entropy", "gae_lambda"):
            parse(setting, parsing.parse_number, 0, 1, above=setting == "ratio_clip", default=PPO_DEFAULTS[setting])
        parse("policy_boost", parsing.parse_number, 0, 1000, above=True, default=PPO_DEFAULTS["policy_boost"])
        parse("decay_epochs", parsing.parse_integer, self.epochs, MAX_EPOCHS)
        parse("bonus_epochs", parsing.parse_integer, 1, MAX_EPOCHS)
        for switch in SWITCHES:
            parse(switch, parsing.parse_name, VARIANTS)

    def _check_learner_settings(self) -> None:
        if self.learner == "ppo":
            if self.trace_decay != 1:
                raise ValueError(
                    f"trace_decay is a setting of the learner 'a2c'; got {self.trace_decay}. Use gae_lambda."
                )
            return
        for setting in (*PPO_DEFAULTS, "decay_epochs", "bonus_epochs"):
            if (value := getattr(self, setting)) != PPO_DEFAULTS.get(setting, _DEFAULTS[setting]):
                raise ValueError(f"{setting} is a setting of PPO; got {value}. Pass learner='ppo' too.")

    def _check_domain_settings(self) -> None:
        spec = self.domain_spec
        for setting, title in _DOMAIN_TITLE_BY_SETTING.items():
            if spec.title != title and getattr(self, setting) != _DEFAULTS[setting]:
                raise ValueError(f"{setting} is a setting of {title}, not of {spec.title}.")
        if not self.is_vast:
            return
        count_subteams(self.eta, self.n)
        if self.assignment == "spatial" and not spec.has_positions:
            hint = "Pass positions=lambda env: {agent: (x, y), ...}. " if self.has_external_environment else ""
            raise ValueError(
                f"assignment 'spatial' needs positions, and {spec.title} has none. {hint}"
                f"Allowed here: {', '.join(name for name in ASSIGNMENTS if name != 'spatial')}."
            )

    @property
    def has_external_environment(self) -> bool:
        """Whether `domain` is a factory of PettingZoo environments, and not a built-in or custom `Domain`."""
        return isinstance(self.domain, CustomComponent) and self.domain.domain_spec is None

    @property
    def domain_spec(self) -> DomainSpec:
        if self.has_external_environment:
            return DomainSpec(_EXTERNAL_TITLE, (1,), 1_000, self.positions is not None)
        return self.domain.domain_spec if isinstance(self.domain, CustomComponent) else DOMAINS[self.domain]  # type: ignore[return-value]

    @property
    def has_custom_components(self) -> bool:
        """Whether the run executes any of the user's code."""
        values = (self.domain, self.operator, self.assignment) if self.is_vast else (self.domain,)
        return any(isinstance(value, CustomComponent) for value in values)

    @property
    def is_vast(self) -> bool:
        return self.method == "vast"

    @property
    def k(self) -> int:
        """The number of Ψ's inputs: K = ⌈ηN⌉ sub-teams, or N agents in a flat method."""
        return count_subteams(self.eta, self.n) if self.is_vast else self.n

    @property
    def has_metagrad(self) -> bool:
        return self.is_vast and self.assignment == "metagrad"

    @property
    def reads_state(self) -> bool:
        """Whether the method has a centralised network."""
        return self.operator not in ("il", "vdn") or (self.is_vast and self.assignment not in RULE_ASSIGNMENTS)

    @property
    def reads_positions(self) -> bool:
        return (
            self.is_vast
            and self.domain_spec.has_positions
            and self.assignment not in (*LEARNED_ASSIGNMENTS, "random", "fixed")
        )

    @property
    def discount(self) -> float:
        """γ, with its default filled in."""
        if self.gamma is not None:
            return self.gamma
        return 0.99 if "battle_gamma" in self.released_switches else 0.95

    def get_switches(self) -> dict[str, bool]:
        """Return, for each switch, whether it can change this run."""
        battle, qtran = self.domain == "battle", self.operator == "qtran"
        value_head = self.method == "il" and (self.il_critic or self.variant) == "released"
        applies = {
            "first_step": not self.domain_spec.one_step,
            "battle_healing": battle,
            "battle_gamma": battle,
            "clipping": self.clip < math.inf and not value_head,
            "qtran_target": qtran and self.k > 1,
            "qtran_penalties": qtran,
            "il_critic": self.method == "il",
            "dead_agents": (battle or isinstance(self.domain, CustomComponent)) and not value_head,
            "spatial_clusters": self.is_vast and self.assignment == "spatial" and self.k > 1,
        }
        if self.learner == "ppo":  # PPO has no released variant, so only the domain's switches apply
            return {name: battle and name.startswith("battle_") for name in applies}
        return applies

    @property
    def released_switches(self) -> tuple[str, ...]:
        """The switches that are set to `released` and can change this run."""
        switches = self.get_switches().items()
        return tuple(name for name, applies in switches if applies and (getattr(self, name) or self.variant) != "paper")

    def get_settings(self) -> dict[str, Any]:
        """Return every setting by name, with the derived defaults filled in."""
        return {name: getattr(self, name) for name in _DEFAULTS}

    def get_arguments(self) -> dict[str, Any]:
        """Return the user's arguments for the settings that can be derived, with `None` for a derived default."""
        return dict(vars(self)["_arguments"])

    def get_custom_components(self) -> dict[str, CustomComponent]:
        """Return the custom components that the run uses, by setting."""
        identity = self.get_identity()
        return {name: value for name in COMPONENT_SETTINGS if isinstance(value := identity.get(name), CustomComponent)}

    def get_custom_objects(self) -> list[Any]:
        """Return the user's functions, classes and modules that the run uses."""
        return [component.value for component in self.get_custom_components().values() if component.is_known]

    def get_identity(self) -> dict[str, Any]:
        """Return the effective settings: those that can change the result. A custom component appears as its label.

        Defaults are omitted, so that a new setting leaves the identity of older runs unchanged.
        """
        unused = {"eta", "variant", "gamma", *SWITCHES}  # these are represented by `effects`
        if not self.is_vast:
            unused |= {"operator", "assignment"}
        if not self.has_custom_components:
            unused |= {"name", "code_version"}
        if not self.reads_positions:
            unused.add("positions")
        if not self.reads_state and self.method != "mappo":
            unused.add("central_hidden")
        released = set(self.released_switches)
        if "il_critic" in released:
            unused.add("clip")
        if self.layout is not None and self.layout == build_warehouse_layout(self.n):
            unused.add("layout")
        effects = {"k": self.k, "gamma": self.discount, "released": sorted(released - {"battle_gamma"})}
        if self.learner == "ppo":  # the schedule depends on it, so a longer run does not extend a shorter one
            effects["decay_epochs"] = self.decay_epochs or self.epochs
        if self.domain_spec.one_step:  # there is no later reward to discount
            unused |= {"trace_decay", "gae_lambda"}
            del effects["gamma"]
        settings = self.get_settings().items()
        return {name: value for name, value in settings if name not in unused and value != _DEFAULTS[name]} | effects


_DEFAULTS = {setting.name: setting.default for setting in dataclasses.fields(Config)}
SWITCHES = tuple(_DEFAULTS)[tuple(_DEFAULTS).index("first_step") :]


def restore_config(settings: dict[str, Any], arguments: dict[str, Any] | None) -> Config:
    """Rebuild a `Config` from its stored `get_settings()` and `get_arguments()`.

    Without `arguments`, a setting counts as derived if deriving it gives the stored value.
    """
    config = Config.create(**settings)
    if arguments is None:
        spec, arguments = config.domain_spec, config.get_arguments()
        defaults: dict[str, Any] = {"eta": max(1 / 4, 1 / config.n), "epochs": spec.epochs, **PPO_DEFAULTS}
        defaults["operator"] = "qtran" if config.is_vast else config.operator
        if not config.has_external_environment:  # else n may be required, and only the environment could tell
            defaults["n"] = spec.sizes[0]
        arguments |= {name: None for name, default in defaults.items() if arguments[name] == default}
        if config.method in PPO_METHODS:
            arguments["learner"] = _DEFAULTS["learner"]
    elif isinstance(config.operator, CustomComponent):
        arguments = arguments | {"operator": config.operator}  # with its stored fingerprint
    vars(config)["_arguments"] = {name: arguments[name] for name in DERIVED_SETTINGS}
    return config
