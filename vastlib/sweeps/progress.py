"""The progress bar and the status messages of a sweep."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from tqdm import tqdm

ProgressCallback = Callable[
    [Iterable[int], float], None
]  # takes the indices of runs and their completed fraction in [0, 1]


@contextmanager
def show_progress(run_seconds: Sequence[float], stream: bool | TextIO) -> Iterator[ProgressCallback]:
    """Show a progress bar, and yield the callback that updates it.

    :param run_seconds: The estimated duration of each run, which is its weight in the bar.
    :param stream: The stream for the bar, `True` for stderr, or `False` for no bar.
    """
    fractions, total_seconds = [0.0] * len(run_seconds), sum(run_seconds) or 1.0
    finished: set[int] = set()
    with tqdm(
        total=100,
        desc=f"0/{len(run_seconds)} runs",
        disable=not stream,
        file=None if isinstance(stream, bool) else stream,
        mininterval=1,
        smoothing=0,
        bar_format="{desc} {percentage:3.0f}%|{bar:30}| {elapsed}, about {remaining} left",
    ) as bar:

        def update_bar(indices: Iterable[int], fraction: float) -> None:
            added_seconds = 0.0
            for index in indices:
                added_seconds += (fraction - fractions[index]) * run_seconds[index]
                fractions[index] = fraction
                if fraction == 1:
                    finished.add(index)
            bar.set_description_str(f"{len(finished)}/{len(run_seconds)} runs", refresh=False)
            bar.update(min(100 * added_seconds / total_seconds, 100 - bar.n))

        yield update_bar


def print_status(text: str, stream: bool | TextIO) -> None:
    """Print `text` to `stream`, or to stdout if `stream` is a bool."""
    print(text, file=sys.stdout if isinstance(stream, bool) else stream, flush=True)
