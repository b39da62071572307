"""The stored benchmark, and its rows as text."""

import statistics

import pandas as pd

from vastlib.storage.store import Store
from vastlib.sweeps import paper

BENCHMARK_FILE = "benchmark.csv"
_COLUMNS = {
    "k": "K",
    "variant": "variant",
    "ms": "ms",
    "gain": "× baseline",
    "ratio": "× authors",
    "sweep_ms": "ms in a sweep",
    "sweep_gain": "sweep × baseline",
    "sweep_ratio": "sweep × authors",
    "batch_size": "seeds per batch",
    "over_products": "× products",
    "peak_mb": "peak MB",
    "overhead": "adapter, % on top",
}
_PART_COLUMNS = {
    "trained": {"ns_per_agent_step": "ns per agent-step"},
    "scaling": {"added_mb": "added MB", "steps": "steps"},
}
_PART_COLUMNS |= {"strategies": _PART_COLUMNS["trained"], "gpu_figure": {"total_s": "seconds in all"}}


def load_rows_per_machine(store: Store, part: str) -> list[pd.DataFrame]:
    """Return the rows of `part` for each kind of processor, the latest first."""
    if not (path := store.directory / BENCHMARK_FILE).exists():
        return []
    rows = pd.read_csv(path).query("part == @part")
    return [group for _, group in rows.groupby("cpu", sort=False)][::-1]


def load_latest_rows(store: Store, part: str) -> pd.DataFrame:
    """Return the latest rows of `part`, or an empty table."""
    return next(iter(load_rows_per_machine(store, part)), pd.DataFrame())


def save_rows(store: Store, rows: pd.DataFrame) -> None:
    """Store `rows`, replacing those of the same part from the same kind of processor."""
    if (path := store.directory / BENCHMARK_FILE).exists():
        old, key = pd.read_csv(path), ["part", "cpu"]
        rows = pd.concat([old[(old[key] != rows[key].iloc[0]).any(axis=1)], rows])
    rows.to_csv(path, index=False, float_format="%.5g")


def describe_machine(rows: pd.DataFrame) -> str:
    """Return where and when `rows` were measured."""
    first = rows.iloc[0].dropna()
    return f"{f'{first.gpu}, beside ' if 'gpu' in first else ''}{first.cpu}, {first.date}"


def format_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Return one part's `rows` as text, averaged over any seeds."""
    rows = rows.dropna(axis=1, how="all")
    if "seed" in rows:
        rows = rows.groupby(["part", "domain", "n", "method", "variant"], sort=False).ms.mean().reset_index()
    names = {"instance": [str(paper.Instance(d, int(n))) for d, n in zip(rows.domain, rows.n)]} if "n" in rows else {}
    frame = pd.DataFrame(names | {"method": rows.method.tolist()})
    for column, title in (_COLUMNS | _PART_COLUMNS.get(rows.part.iloc[0], {})).items():
        if column in rows and (rows[column].nunique() > 1 or column == "ms"):
            frame[title] = [
                _format_cell(value, is_integer=column in ("k", "steps", "batch_size")) for value in rows[column]
            ]
    return frame


def _format_cell(value: float | str, is_integer: bool) -> str:
    if isinstance(value, str):
        return value
    return (
        ""
        if pd.isna(value)
        else f"{value:,.0f}"
        if is_integer or value >= 100
        else f"{value:.{1 if value >= 10 else 2 if value >= 0.1 else 3}f}"
    )


def format_scaling_factors(rows: pd.DataFrame) -> pd.DataFrame:
    """Return, as text, the factors between the costs per step of each pair of `rows` of the part `scaling`."""
    titles = {"agent_steps": "× living agents", "ms": "× time", "added_mb": "× memory"}
    per_step = rows[list(titles)].div(rows.steps, axis=0).to_numpy()
    names = format_rows(rows).instance.tolist()
    factors = pd.DataFrame(per_step[1::2] / per_step[0::2], columns=list(titles.values())).map("{:.1f}".format)
    return pd.DataFrame({"from": names[0::2], "to": names[1::2]}).join(factors)


def summarize_rows(rows: pd.DataFrame) -> str:
    """Return sentences on the geometric means of one part's `rows`, or on its total time. Some parts have none."""
    rows, sentences = rows.dropna(axis=1, how="all"), []
    means = {name: statistics.geometric_mean(rows[name]) for name in rows if name.endswith(("gain", "ratio"))}
    if "ratio" in means:
        sentences.append(
            f"As a geometric mean over {len(rows)} rows, a single run is {means['ratio']:,.0f} times as fast as the "
            f"authors' code, and a seed in a sweep {means['sweep_ratio']:,.0f} times."
        )
    if "train_ratio" in means:
        sentences.append(
            f"The single run's ratio is {means['train_ratio']:,.0f} without the authors' test episodes, and "
            f"{means['calibrated_ratio']:,.0f} by the calibration loop."
        )
    if "gain" in means:
        sentences.append(
            f"Against the baseline, a single run is {means['gain']:.2f} times as fast, and a seed in a sweep "
            f"{means['sweep_gain']:.2f} times."
        )
    if "total_s" in rows:
        sentences.append(f"At these rates, the {len(rows)} configurations take {rows.total_s.sum() / 60:.0f} minutes.")
    return " ".join(sentences)
