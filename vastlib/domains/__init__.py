"""The domains. Each steps a whole batch of episodes, and is independent of the learner."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vastlib.domains.base import Domain
    from vastlib.domains.registry import Battle, Planted, Squeeze, Warehouse, create_domain

__all__ = ["Battle", "Domain", "Planted", "Squeeze", "Warehouse", "create_domain"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `base` can be imported without numba."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'base' if name == 'Domain' else 'registry'}"), name)
