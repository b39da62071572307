"""The built-in domains by name, and the construction of any domain from a `Config`."""

from vastlib.config import Config
from vastlib.config.parsing import CustomComponent
from vastlib.domains.adapters.checked_domain import CheckedDomain
from vastlib.domains.base import Domain
from vastlib.domains.battle import Battle
from vastlib.domains.planted import Planted
from vastlib.domains.squeeze import Squeeze
from vastlib.domains.warehouse import Warehouse

# The keys are those of `vastlib.config.DOMAINS`.
DOMAIN_CLASSES: dict[str, type[Domain]] = {
    "warehouse": Warehouse,
    "battle": Battle,
    "squeeze": Squeeze,
    "planted": Planted,
}


def create_domain(config: Config) -> Domain:
    """Return a new batch of `config.episodes` episodes of `config.domain`. The caller closes it."""
    if config.has_external_environment:
        from vastlib.domains.adapters.pettingzoo_adapter import PettingZooAdapter  # PettingZoo is slow to import

        return PettingZooAdapter(config)
    if isinstance(config.domain, CustomComponent):
        return CheckedDomain(config)
    return DOMAIN_CLASSES[config.domain](config)
