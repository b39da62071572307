"""The settings of a run."""

from vastlib.config.components import CustomComponent, DomainSpec
from vastlib.config.parsing import MAX_AGENTS
from vastlib.config.settings import (
    ASSIGNMENTS,
    DOMAINS,
    LEARNED_ASSIGNMENTS,
    LEARNERS,
    MAX_EPOCHS,
    OPERATORS,
    PAPER_DOMAINS,
    PPO_DEFAULTS,
    PPO_METHODS,
    RULE_ASSIGNMENTS,
    VARIANTS,
    Config,
    count_subteams,
)

__all__ = [
    "ASSIGNMENTS",
    "DOMAINS",
    "LEARNED_ASSIGNMENTS",
    "LEARNERS",
    "MAX_AGENTS",
    "MAX_EPOCHS",
    "OPERATORS",
    "PAPER_DOMAINS",
    "PPO_DEFAULTS",
    "PPO_METHODS",
    "RULE_ASSIGNMENTS",
    "VARIANTS",
    "Config",
    "CustomComponent",
    "DomainSpec",
    "count_subteams",
]
