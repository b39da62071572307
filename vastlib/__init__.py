"""VAST: value function factorization with variable agent sub-teams (Phan et al., NeurIPS 2021)."""

from importlib import import_module
from typing import Any

# Imported on first use, so that reading stored runs does not import torch.
_EXPORT_MODULES = {
    "Assignment": "method.strategies",
    "Config": "config",
    "Domain": "domains.base",
    "DomainSpec": "config",
    "Factorization": "factorization",
    "Operator": "method.operators",
    "Run": "storage.run",
    "Slurm": "sweeps.slurm",
    "Store": "storage.store",
    "Strategy": "method.strategies",
    "SweepError": "sweeps.runner",
    "load": "storage.run",
    "parallel_env": "domains.adapters.parallel_env",
    "sweep": "sweeps.runner",
    "table": "storage.tables",
    "train": "trainer",
}
__all__ = list(_EXPORT_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'vastlib' has no attribute {name!r}")
    return getattr(import_module(f"vastlib.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
