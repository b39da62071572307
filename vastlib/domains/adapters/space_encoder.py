"""Encode an external environment's observations as vectors, and decode action indices.

The encoding consists of lists and dictionaries, so that a stored run holds it as JSON and can act without the
environment. The keys of these dictionaries are therefore part of the file format.
"""

import math
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Self

import numpy as np
from gymnasium import spaces

MASK_KEY = "action_mask"
COMMON_KEY = "common"  # PettingZoo's example of a key of the observations that is not an agent
MAX_ACTIONS = 4096
ENCODING_ERRORS = (ValueError, KeyError, TypeError, IndexError)
_NUMPY_SCALAR_REPR = re.compile(r"""\bnp\.\w+\(('[^']*'|"[^"]*"|[^()]*)\)""")

Layout = dict[str, Any]
"""The `size` of a vector, with one of: a `scale`; one-hot blocks of `counts` and `starts`; concatenated `parts`."""


def format_agent_name(agent: Hashable) -> str:
    """Return the text that identifies `agent` in a stored run. It is the same for `np.str_("a")` and `"a"`."""
    return _NUMPY_SCALAR_REPR.sub(r"\1", repr(agent))


def build_layout(space: spaces.Space, subject: str) -> Layout:
    """Return the layout of the values in `space`. An error message starts with `subject`."""
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        is_image = space.dtype == np.uint8 and isinstance(space, spaces.Box) and space.high.max(initial=0) == 255
        return {"size": math.prod(map(int, space.shape)), "scale": 1 / 255 if is_image else 1}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        return {"size": sum(counts), "counts": counts, "starts": np.ravel(space.start).tolist()}
    if isinstance(space, spaces.Dict | spaces.Tuple):
        items = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        return _concatenate_layouts({key: build_layout(part, subject) for key, part in items if key != MASK_KEY})
    raise ValueError(
        f"{subject} has the unsupported space {space}. "
        "Wrap the environment so that it is a Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them."
    )


def infer_layout(value: Any) -> Layout:
    """Return the layout of a value without a space: numbers and arrays, nested in dictionaries, lists or tuples."""
    if isinstance(value, Mapping):
        keys = sorted(value, key=format_agent_name)
        return _concatenate_layouts({key: infer_layout(value[key]) for key in keys}) | {"inferred": True}
    if isinstance(value, list | tuple) and not all(map(np.isscalar, value)):
        return _concatenate_layouts(dict(enumerate(map(infer_layout, value)))) | {"inferred": True}
    return {"size": np.asarray(value).size, "scale": 1}


def _concatenate_layouts(layouts: Mapping[Any, Layout]) -> Layout:
    parts = [[key.item() if isinstance(key, np.generic) else key, part] for key, part in layouts.items()]
    return {"size": sum(part["size"] for part in layouts.values()), "parts": parts}


def encode_value(layout: Layout, value: Any, out: np.ndarray) -> None:
    """Write `value` at the start of the zero vector `out`. Raise one of `ENCODING_ERRORS` if it has another layout."""
    if "scale" in layout:
        flat = np.asarray(value).reshape(layout["size"])
        out[: len(flat)] = flat if layout["scale"] == 1 else flat * layout["scale"]
    elif "parts" in layout:
        is_inferred = "inferred" in layout
        if is_inferred:
            value = value if isinstance(value, Mapping) else dict(enumerate(value))
            if new_keys := value.keys() - dict(layout["parts"]).keys():
                raise ValueError(f"the entries {list(new_keys)} were absent after the first reset")
        for key, part in layout["parts"]:
            if not is_inferred or key in value:  # the entry of an agent that has left stays zero
                encode_value(part, value[key], out)
            out = out[part["size"] :]
    else:
        for index, count, start in zip(np.ravel(value).tolist(), layout["counts"], layout["starts"], strict=True):
            if not 0 <= index - start < count:
                raise ValueError(f"{index} is not in [{start}, {start + count - 1}]")
            out[int(index - start)], out = 1, out[count:]


def describe_agent_type(env: Any, agent: Hashable) -> Layout:
    """Return the layout of `agent`'s actions, with that of its observations under the key `observation`."""
    space = env.action_space(agent)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        layout = build_layout(space, "An action")
        counts, starts = layout["counts"], layout["starts"]
    elif isinstance(space, spaces.MultiBinary):
        counts, starts = [2] * math.prod(space.shape), [0] * math.prod(space.shape)
    elif isinstance(space, spaces.Box) and not np.issubdtype(space.dtype, np.floating):
        starts = [int(low) for low in space.low.flat]
        counts = [int(high) - start + 1 for high, start in zip(space.high.flat, starts)]
    else:
        raise ValueError(
            f"Agent {agent!r} has the action space {space}, but VAST needs discrete actions: Discrete, MultiDiscrete, "
            "MultiBinary or an integer Box. Choose the environment's discrete mode (continuous_actions=False in "
            "mpe2), or wrap it so that a Discrete index selects among fixed actions."
        )
    if (action_count := math.prod(counts)) > MAX_ACTIONS:
        raise ValueError(f"Agent {agent!r} has {action_count:,} actions; the limit is {MAX_ACTIONS:,}.")
    return {
        "size": sum(counts),
        "counts": counts,
        "starts": starts,
        "count": action_count,
        "shape": None if isinstance(space, spaces.Discrete) else [int(length) for length in space.shape],
        "binary": isinstance(space, spaces.MultiBinary),
        "dtype": str(space.dtype),
        "observation": build_layout(env.observation_space(agent), f"The observation of agent {agent!r}"),
    }


@dataclass
class SpaceEncoder:
    """An agent's vector is its zero-padded observation, its one-hot type if there are several, and its action mask."""

    agent_types: list[Layout]
    """The distinct results of `describe_agent_type`."""
    type_indices: dict[str, int] | None = None
    """Each agent's index in `agent_types`, by `format_agent_name`; None unless the names are fixed."""
    has_masks_in_infos: bool = False
    non_agent_keys: set[str] = field(default_factory=set)
    """The keys of the observations in training that were not agents, by `format_agent_name`."""

    def __post_init__(self) -> None:
        self.action_count: int = max(agent_type["count"] for agent_type in self.agent_types)
        self._type_flag_count = len(self.agent_types) if len(self.agent_types) > 1 else 0
        observation_size = max(agent_type["observation"]["size"] for agent_type in self.agent_types)
        self.vector_size: int = observation_size + self._type_flag_count + self.action_count

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under their storage keys, for JSON."""
        return {
            "kinds": self.agent_types,
            "roster": self.type_indices,
            "masks_in_infos": self.has_masks_in_infos,
            "non_agent_keys": sorted(self.non_agent_keys),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Invert `to_dict`. Older files have no `non_agent_keys`, no `dtype`, and numpy's `repr` in the names."""
        names = stored["roster"]
        type_indices = names and {_NUMPY_SCALAR_REPR.sub(r"\1", name): index for name, index in names.items()}
        non_agent_keys = set(stored.get("non_agent_keys", [format_agent_name(COMMON_KEY)]))
        return cls(stored["kinds"], type_indices, stored["masks_in_infos"], non_agent_keys)

    def find_type_index(self, env: Any, agent: Hashable) -> int:
        """Return the index in `agent_types` of the spaces that `agent` has in `env`."""
        actual = describe_agent_type(env, agent)
        for index, agent_type in enumerate(self.agent_types):
            if actual == {"dtype": actual["dtype"]} | agent_type:
                return index
        raise ValueError(
            f"Agent {agent!r} has the spaces {env.observation_space(agent)} and {env.action_space(agent)}, which no "
            "agent had at the start of training. List it in the training environment's possible_agents."
        )

    def encode_observation(
        self, agent: Hashable, type_index: int, observation: Any, info: Mapping | None, out: np.ndarray
    ) -> bool:
        """Write `agent`'s vector into the zeros `out`, of shape (vector_size,). Return whether an action is allowed."""
        agent_type, mask = self.agent_types[type_index], None
        action_count = agent_type["count"]
        try:
            if isinstance(observation, Mapping) and MASK_KEY in observation:
                mask = observation[MASK_KEY]
                if "parts" not in agent_type["observation"]:  # some declare the space of the inner observation only
                    observation = observation["observation"]
            elif info and info.get(MASK_KEY) is not None:
                mask, self.has_masks_in_infos = info[MASK_KEY], True
            encode_value(agent_type["observation"], observation, out)
        except ENCODING_ERRORS as error:
            raise ValueError(f"The observation of agent {agent!r} does not match its space: {error}.") from error
        if self._type_flag_count:
            out[type_index - self._type_flag_count - self.action_count] = 1
        if action_count < self.action_count:
            out[action_count - self.action_count :] = 1
        if mask is None:
            return True
        allowed = _flatten_mask(mask, agent_type)
        if len(allowed) != action_count:
            raise ValueError(f"The action mask of agent {agent!r} covers {len(allowed)} actions, not {action_count}.")
        out[-self.action_count :][:action_count] = ~allowed
        return bool(allowed.any())

    def decode_action(self, type_index: int, action_index: int) -> Any:
        """Return the element of that agent type's action space which has the flat index `action_index`."""
        agent_type = self.agent_types[type_index]
        if agent_type["shape"] is None:
            return action_index + agent_type["starts"][0]
        action = np.add(np.unravel_index(action_index, agent_type["counts"]), agent_type["starts"])
        return action.astype(agent_type.get("dtype", "int64")).reshape(agent_type["shape"])


def _flatten_mask(mask: Any, agent_type: Layout) -> np.ndarray:
    """Return whether each flat action index is allowed, from a mask in the form that Gymnasium's `sample` takes."""
    if agent_type["shape"] is None:
        return np.ravel(mask) != 0
    if agent_type["binary"]:  # 0 or 1 forces that bit, and 2 allows both
        mask = tuple(np.array([bit != 1, bit != 0]) for bit in np.ravel(mask))
    elif not isinstance(mask, tuple):  # many environments concatenate the masks of the axes
        mask = tuple(np.split(np.hstack(mask), np.cumsum(agent_type["counts"])[:-1]))
    return reduce(np.logical_and.outer, _list_axis_masks(mask)).ravel()


def _list_axis_masks(mask: Any) -> list[np.ndarray]:
    """Flatten MultiDiscrete's nested tuples into one boolean mask per axis."""
    if isinstance(mask, tuple):
        return [axis_mask for part in mask for axis_mask in _list_axis_masks(part)]
    return [np.asarray(mask) != 0]
