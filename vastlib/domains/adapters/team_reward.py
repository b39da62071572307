"""Reduce the rewards of an external environment's agents to one team reward."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from vastlib.config.parsing import CustomComponent

_REDUCTION_PACKAGES = ("builtins", "math", "statistics", "numpy", "scipy")  # their functions take a sequence
_USAGE = "team_reward receives the dictionary {agent: reward}. Use its values, as in `lambda r: max(r.values())`."


class _TrackedRewards(dict):
    """Records whether a function iterates over the agent names, and whether it reads any reward."""

    was_iterated = was_read = False

    def __iter__(self) -> Iterator[Hashable]:
        self.was_iterated = True
        return super().__iter__()

    def __getitem__(self, agent: Hashable) -> Any:
        self.was_read = True
        return super().__getitem__(agent)

    def __getattribute__(self, name: str) -> Any:
        if name in ("get", "items", "values", "pop", "popitem"):
            self.was_read = True
        return super().__getattribute__(name)


class TeamReward:
    """The setting `team_reward`, as a function from the dictionary {agent: reward} to a number."""

    def __init__(self, setting: str) -> None:
        self._is_mean = setting == "mean"
        self._function: Any = setting.value if isinstance(setting, CustomComponent) else sum
        module = getattr(getattr(self._function, "func", self._function), "__module__", None)  # `func` of a partial
        self._takes_sequence = str(module).partition(".")[0] in _REDUCTION_PACKAGES
        self._has_read_rewards = False

    def __call__(self, rewards: dict[Hashable, Any]) -> float:
        if self._takes_sequence:
            values = [_convert_to_scalar(reward, "An agent's reward must be") for reward in rewards.values()]
            result = self._function(values) if values else 0
        else:
            result = self._call_with_dictionary(rewards)
        total = float(_convert_to_scalar(result, f"{_USAGE} Its result must be"))
        return total / max(len(rewards), 1) if self._is_mean else total

    def _call_with_dictionary(self, rewards: dict[Hashable, Any]) -> Any:
        tracked = _TrackedRewards(rewards)
        try:
            result = self._function(rewards if self._has_read_rewards else tracked)
        except TypeError as error:
            error.add_note(_USAGE)
            raise
        self._has_read_rewards |= tracked.was_read
        # A reduction of names that are strings fails by itself; one of integers would give a plausible number.
        if tracked.was_iterated and not tracked.was_read and not all(isinstance(agent, str) for agent in rewards):
            raise TypeError(f"The function iterated over the agent names {list(rewards)} and read no reward. {_USAGE}")
        return result


def _convert_to_scalar(value: Any, message_prefix: str) -> float | np.floating:
    """Return a number, or an array with one element, as a floating-point scalar."""
    if isinstance(value, float | np.float32):
        return value
    array = np.asarray(value)
    if array.size != 1 or isinstance(array.item(), str) or not hasattr(array.item(), "__float__"):
        raise TypeError(f"{message_prefix} one number; got {value!r}.")
    return float(array.item())
