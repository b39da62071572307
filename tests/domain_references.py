"""The scenes and episode statistics in `reference/`, which were measured from the authors' code."""

import csv
import json
from pathlib import Path

import numpy as np

REFERENCE_DIRECTORY = Path(__file__).parent / "reference"
SCENES = [json.loads(line) for line in (REFERENCE_DIRECTORY / "observations.jsonl").read_text().splitlines()]
EPISODE_STATISTICS = list(csv.DictReader((REFERENCE_DIRECTORY / "episodes.csv").read_text().splitlines()))


def load_scene(scene):
    """Return one episode's arrays for `scene`, by the name of the domain's attribute."""
    if scene["domain"] == "squeeze":
        return {}
    armies = [scene[key] for key in ("agents", "opponents") if scene.get(key)]
    positions = np.array([[(unit["x"], unit["y"]) for unit in army] for army in armies])
    if scene["domain"] == "warehouse":
        return {"positions": positions[0], "items": np.array([robot["items"] for robot in scene["agents"]])}
    health = np.array([[unit["health"] for unit in army] for army in armies])
    return {"army_positions": positions, "health": health, "alive": health[0] > 0}


def convert_to_dense(entries, shape):
    array = np.zeros(np.prod(shape))
    array[[int(index) for index in entries]] = list(entries.values())
    return array


def get_expected_arrays(scene):
    """Return the observations and the state of `scene`."""
    observations = [convert_to_dense(entries, scene["observation_shape"]) for entries in scene["observations"]]
    return observations, convert_to_dense(scene["state"], scene["state_shape"])


def get_action_pool(row):
    """Return each action as often as its weight in `row`, for uniform sampling."""
    weights = [int(weight) for weight in row["action_weights"].split()]
    return np.repeat(np.arange(len(weights)), weights)


def assert_statistics_match(row, rewards, scores, lengths):
    """Assert that the means over the episodes are within 4 standard errors of those in `row`."""
    for name, values in (("reward", rewards), ("score", scores), ("length", lengths)):
        deviation = max(values.std(), float(row[f"{name}_sd"]))
        standard_error = deviation * np.sqrt(1 / len(values) + 1 / int(row["episodes"]))
        assert abs(values.mean() - float(row[f"{name}_mean"])) <= 4 * standard_error, name
