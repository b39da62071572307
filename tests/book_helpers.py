"""Synthetic stored runs, and notebooks executed in the test's process."""

import json
from pathlib import Path

import numpy as np

from vastlib import Run
from vastlib.storage import files

ROOT = Path(__file__).parents[1]


def make_synthetic_run(config, scores, diversity=None):
    return Run(config, np.array(scores, float), diversity, 3600.0, {}, {})


def store_synthetic_run(store, config, scores, diversity=None):
    files.write_arrays(store.path(config), make_synthetic_run(config, scores, diversity).to_arrays({}))


def read_cells(name):
    return json.loads((ROOT / f"book/{name}.ipynb").read_text())["cells"]


def execute_cells(name, **parameters):
    """Return the namespace after the code cells of the notebook `name`, with those `parameters` that it declares."""
    namespace = {"display": lambda *outputs: None}
    for cell in read_cells(name):
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), namespace)
            if "parameters" in cell["metadata"].get("tags", []):
                namespace |= {key: value for key, value in parameters.items() if key in namespace}
    return namespace
