"""Custom components: the user's environments, domains, operators, strategies and functions as settings."""

from typing import Any, NamedTuple, Self

LABEL_PREFIX = "own:"  # storage key: it is part of every stored label
ENVIRONMENT_LABEL = "env"  # storage key: the label of every external environment


class DomainSpec(NamedTuple):
    """The properties of a domain that validation and the derived defaults depend on."""

    title: str
    """The domain's name in messages."""
    sizes: tuple[int, ...]
    """Typical agent counts N. The first is the default of `n`."""
    epochs: int
    """The default of `epochs`."""
    has_positions: bool
    """Whether the agents have positions, which the Spatial strategy needs."""
    one_step: bool = False
    """Whether every episode has exactly one step."""


class CustomComponent(str):
    """A user's object as a setting. Its string value is its label; a run file never holds the object itself."""

    _value: Any = None
    domain_spec: DomainSpec | None = None
    """The specification of a custom `Domain` subclass, and `None` for any other component."""
    stored_fingerprint: dict[str, str] | None = None
    """For a component that was loaded from a run file: the object's code fingerprint at the time of training."""

    @classmethod
    def from_object(cls, value: Any, setting: str) -> Self:
        """Wrap the callable `value` of `setting`. Its label is its own `storage_key` attribute, or else its name."""
        target = value
        while not isinstance(target, type) and hasattr(target, "func"):  # functools.partial
            target = target.func
        named = target if hasattr(target, "__name__") else type(target)
        label = getattr(named, "__dict__", {}).get("storage_key", named.__name__)
        spec = getattr(target, "domain_spec", None) if setting == "domain" else None
        if not isinstance(spec, DomainSpec):
            spec, label = None, ENVIRONMENT_LABEL if setting == "domain" else label
        component = cls(f"{LABEL_PREFIX}{label}")
        component._value, component.domain_spec = value, spec
        return component

    @property
    def is_known(self) -> bool:
        """Whether the object is available, and not only its label."""
        return self._value is not None

    @property
    def value(self) -> Any:
        """The user's object."""
        if not self.is_known:
            raise ValueError(f"A stored run keeps only the label of {self!r}. Pass the object itself again.")
        return self._value

    def __eq__(self, other: object) -> bool:
        if isinstance(other, CustomComponent) and self.is_known and other.is_known and self._value != other._value:
            return False  # different objects can share a label
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def count_possible_agents(domain: CustomComponent) -> int:
    """Create one external environment, and return the length of its `possible_agents`."""
    env = domain.value()
    agents = getattr(env, "possible_agents", None)
    if hasattr(env, "close"):
        env.close()
    if not callable(getattr(env, "action_space", None)):  # in a single-agent gymnasium.Env it is an attribute
        raise TypeError(f"domain must return a PettingZoo ParallelEnv; got {type(env).__name__}.")
    if agents is None:
        raise ValueError("The environment has no possible_agents. Give n, the most agents that it holds at once.")
    return len(agents)
