"""Convert runs to a pandas table."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from vastlib.storage.run import Run

_SERIES_BY_COLUMN = {"score": "scores", "diversity": "diversity", "error": "errors"}
_MAX_PLAIN_ROW_COUNT = 500_000
_NUMERIC_DTYPES = {"n": np.int32, "eta": np.float64, "epochs": np.int32, "seed": np.int64, "outdated": np.bool_}


def table(runs: Iterable[Run], per_epoch: bool = False) -> pd.DataFrame:
    """Return a tidy table of `runs`, with a column for each setting.

    It has a row per run, with `final_score` and `cpu_seconds`. With `per_epoch` it has a row per run and epoch, with
    `epoch`, `score`, `diversity` and `error`. Above 500,000 rows, the settings other than `n`, `eta`, `epochs` and
    `seed` are categorical columns, which take an eighth of the memory.
    """
    runs = list(runs)
    summary = pd.DataFrame(map(_build_row, runs))
    if not per_epoch or not runs:
        return summary
    summary = summary.drop(columns=["final_score", "cpu_seconds"])
    lengths = [len(run.scores) for run in runs]
    if sum(lengths) > _MAX_PLAIN_ROW_COUNT:
        summary = summary.astype(dict.fromkeys(summary.columns, "category") | _NUMERIC_DTYPES)
    columns = {name: column.values.repeat(lengths) for name, column in summary.items()}
    columns["epoch"] = np.concatenate([np.arange(1, length + 1) for length in lengths])
    for name, attribute in _SERIES_BY_COLUMN.items():
        series = [run.scores * np.nan if getattr(run, attribute) is None else getattr(run, attribute) for run in runs]
        columns[name] = np.concatenate(series)
    return pd.DataFrame(columns, copy=False)


def _build_row(run: Run) -> dict[str, Any]:
    config = run.config
    settings = {name: str(value) if isinstance(value, str) else value for name, value in config.get_settings().items()}
    unused = {} if config.is_vast else dict.fromkeys(("operator", "assignment", "eta"))
    results = {"final_score": run.final_score, "cpu_seconds": run.cpu_seconds, "outdated": run.outdated}
    return settings | {"gamma": config.discount} | unused | results
