"""Build the operator or strategy that a setting names or holds, and check what a custom strategy returns."""

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from vastlib.config.parsing import CustomComponent
from vastlib.method.batch import RandomGenerator, Sizes, StrategyInput
from vastlib.method.operators import OPERATOR_CLASSES, Operator
from vastlib.method.strategies import STRATEGY_CLASSES, Assignment, Strategy

Component = TypeVar("Component", Operator, Strategy)


def build_operator(setting: str, value_count: int, state_size: int, hidden_size: int) -> Operator:
    """Build the operator of the setting `operator`, for `value_count` inputs."""
    return _build_component("operator", setting, Operator, OPERATOR_CLASSES, value_count, state_size, hidden_size)


def build_strategy(setting: str, subteam_count: int, sizes: Sizes, hidden_size: int) -> Strategy:
    """Build the strategy of the setting `assignment`."""
    return _build_component("assignment", setting, Strategy, STRATEGY_CLASSES, subteam_count, sizes, hidden_size)


def _build_component(
    parameter: str, setting: str, base: type[Component], classes: Mapping[str, type[Component]], *arguments: Any
) -> Component:
    """Look up a name, copy a custom instance, or call a custom class."""
    if not isinstance(setting, CustomComponent):
        return classes[setting](*arguments)
    component = copy.deepcopy(setting.value) if isinstance(setting.value, nn.Module) else setting.value(*arguments)
    if not isinstance(component, base):
        raise TypeError(
            f"{parameter} must be a subclass of vastlib.{base.__name__}, or an instance of one; got {setting.value!r}."
        )
    return component


def is_built_in(strategy: Strategy) -> bool:
    return type(strategy) in list(STRATEGY_CLASSES.values())


def assign_subteams(strategy: Strategy, inputs: StrategyInput, subteam_count: int, rng: RandomGenerator) -> Assignment:
    """Run `strategy`, and return its sub-teams as an int64 tensor of shape (..., steps, agents)."""
    subteams, log_probabilities = strategy(inputs, rng)
    if is_built_in(strategy):
        return Assignment(subteams, log_probabilities)
    # A copy of an array is writable and has positive strides, as torch requires.
    subteams = subteams if isinstance(subteams, Tensor) else torch.as_tensor(copy.copy(subteams))
    expected_shape, indices = tuple(inputs.alive_mask.shape), subteams.to(inputs.alive_mask.device, torch.int64)
    is_integer = not subteams.is_floating_point() and subteams.dtype != torch.bool
    if not (is_integer and indices.shape == expected_shape and 0 <= indices.min() <= indices.max() < subteam_count):
        raise ValueError(
            f"{type(strategy).__name__} must return integers from 0 to {subteam_count - 1}, of shape {expected_shape}; "
            f"got {subteams.dtype} values {indices.unique().tolist()[:20]}, of shape {tuple(subteams.shape)}."
        )
    return Assignment(indices, log_probabilities)
