"""Tables and sentences that cells compute, as HTML outputs that follow the book's theme."""

import math
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
from IPython.display import HTML
from markupsafe import Markup, escape
from numpy.typing import ArrayLike

from vastbook.experiments.evidence import MIN_SEEDS
from vastlib.analysis.comparison import compute_lead
from vastlib.analysis.statistics import estimate_effect, estimate_mean

BUILD_VARIABLE = "VASTLIB_BUILDING_BOOK"  # the environment variable that is set while the book is built
NO_RUNS_MESSAGE = "The store holds no runs for this yet."


def render_text(*sentences: str) -> HTML:
    """Return `sentences` as one paragraph."""
    return HTML(f'<p class="vast-text">{escape(" ".join(sentences))}</p>')


def render_list(items: Sequence[str]) -> HTML:
    """Return `items` as a bulleted list."""
    return HTML(f'<ul class="vast-text">{"".join(f"<li>{escape(item)}</li>" for item in items)}</ul>')


def render_table(rows: pd.DataFrame | Iterable[Any], columns: Sequence[str] | None = None) -> HTML:
    """Return a table, or `NO_RUNS_MESSAGE` if there are no rows. Cells are escaped unless they are `Markup`.

    Args:
        rows: A data frame, dictionaries by column title, or tuples.
        columns: The column titles, for tuples.
    """
    if (frame := pd.DataFrame(rows, columns=columns)).empty:
        return render_text(NO_RUNS_MESSAGE)
    escaped = frame.map(lambda cell: str(escape(cell)) if isinstance(cell, str) else cell).rename(columns=escape)
    table = escaped.to_html(index=False, border=0, na_rep="–", justify="left", escape=False)
    return HTML(f'<div class="vast-table">{table}</div>')


def render_instance_table(rows: Iterable[Mapping[str, Any]], wrap_intervals: bool = False) -> HTML:
    """Return a table that names each "Instance" once. `wrap_intervals` puts each interval below its value."""
    frame = pd.DataFrame(rows)
    if wrap_intervals:
        frame = frame.map(lambda cell: join_lines(*re.split(r" (?=[\[(])", cell)), na_action="ignore")
    return render_table(frame.assign(Instance=frame.Instance.mask(frame.Instance.duplicated(), "")))


def render_collapsible(sections: Mapping[str, HTML], expanded: Collection[str]) -> HTML:
    """Return `sections`, given by title, collapsed unless their title is in `expanded`."""
    template = '<details class="vast-fold"{}><summary>{}</summary>{}</details>'
    parts = (template.format(" open" * (title in expanded), escape(title), s.data) for title, s in sections.items())
    return HTML("".join(parts))


def join_lines(*lines: str) -> Markup:
    """Return a table cell of several `lines`."""
    return Markup('<span class="vast-lines">{}</span>').format(Markup("<br>").join(lines))


def format_link(page: str, title: str) -> Markup:
    """Return a link to the notebook named `page`, or to its page in the built book."""
    return Markup('<a href="{}.{}">{}</a>').format(page, "html" if BUILD_VARIABLE in os.environ else "ipynb", title)


def use_minus_sign(text: str) -> str:
    """Return `text` with typographic minus signs for its hyphens."""
    return text.replace("-", "−")


def format_number(value: float, low: float = math.nan, high: float = math.nan, *, digits: int = 1) -> str:
    """Return "value [low, high]" with `digits` decimals, the value alone if `low` is NaN, or a dash for NaN."""
    if math.isnan(value):
        return "–"
    texts = [use_minus_sign(f"{round(x, digits) + 0:,.{digits}f}") for x in (value, low, high)]  # + 0 turns −0 into 0
    return texts[0] if math.isnan(low) else "{} [{}, {}]".format(*texts)


def format_mean(sample: ArrayLike, digits: int = 1) -> str:
    """Return the mean of `sample`, of shape (seeds,), with its 95% interval."""
    return format_number(*estimate_mean(sample), digits=digits)


def format_mean_and_count(sample: Any, digits: int = 1) -> str:
    """Return `format_mean` followed by the number of seeds in round brackets."""
    return f"{format_mean(sample, digits)} ({len(sample)})"


def format_lead(sample: ArrayLike, *baselines: ArrayLike) -> str:
    """Return the mean of `sample` minus the best mean of `baselines`, with its 95% interval."""
    return format_number(*estimate_effect(compute_lead, sample, *baselines))


def format_count_range(counts: Collection[int], noun: str) -> str:
    """Return the range of `counts` with `noun`, such as "1 seed" or "2 to 5 seeds"."""
    low, high = min(counts), max(counts)
    return f"{f'{low} to ' * (low < high)}{high:,} {noun}{'s' * (high != 1)}"


def list_seed_warnings(seed_counts: Collection[int]) -> list[str]:
    """Return a sentence of caution if any of `seed_counts` is too small, and otherwise none."""
    return [f"With fewer than {MIN_SEEDS} seeds a gap may well be noise."] if min(seed_counts) < MIN_SEEDS else []
