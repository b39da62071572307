"""The paper's published results. `data/README.md` names their sources."""

import math
from functools import cache
from importlib.resources import files

import pandas as pd

from vastlib.storage.run import compute_final_mean
from vastlib.sweeps.paper import LARGE_INSTANCES, MEDIUM_INSTANCES, QMIX, QTRAN, Instance, Method, list_curves

PAPER_SEED_COUNT = 30  # per curve
HEADLINE_INSTANCES = [*LARGE_INSTANCES, MEDIUM_INSTANCES[2]]  # where the paper says that VAST clearly leads
PAPER_BEST_BASELINES = dict(zip(LARGE_INSTANCES, (QMIX, QMIX, QTRAN)))  # those that its Figure 5 shows


@cache
def load_published_table(name: str) -> pd.DataFrame:
    """Return `data/NAME.csv`."""
    with (files("vastbook") / "data" / f"{name}.csv").open() as file:
        return pd.read_csv(file)


@cache
def load_published_curve(instance: Instance, method: Method) -> pd.DataFrame | None:
    """Return the curve's 100 bins (`epoch`, `mean`, `ci_low`, `ci_high`), or None if the paper's PDF lacks it."""
    table = load_published_table("curves")
    name = "-".join(map(str, method)) if method.method == "vast" else method.method
    rows = table[(table.domain == instance.domain) & (table.n == instance.n) & (table.method == name)]
    if rows.empty:
        return None
    return rows[rows.figure == (4 if (rows.figure == 4).any() else rows.figure.iloc[0])]  # some are in two figures


def compute_published_score(instance: Instance, method: Method) -> float:
    """Return the published curve's final score, or NaN if the paper's PDF lacks the curve."""
    curve = load_published_curve(instance, method)
    return math.nan if curve is None else compute_final_mean(curve["mean"].to_numpy())


def compute_best_published_score(instance: Instance) -> float:
    """Return the highest final score of any published curve on `instance`, or NaN if there is none."""
    scores = [compute_published_score(*curve) for curve in list_curves() if curve[0] == instance]
    return max(filter(math.isfinite, scores), default=math.nan)
