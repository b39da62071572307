import io

import numpy as np
import pandas as pd

from vastlib.plots.curves import Curve, curves


def test_curves_plots_mean_band_and_published_curve():
    published = pd.DataFrame({"epoch": [1, 2, 3], "mean": [7, 8, 9]})
    curve = Curve(panel="Task", variant="paper", method="IL", series=np.array([[0, 2], [4, 4]]), published=published)
    view = curves(given=[curve], measure="orders", name="task", same_scale=True)
    mean, band, _, dashed = view.render_figure().data
    assert (mean.y.tolist(), band.y.tolist(), dashed.y.tolist()) == ([2, 3], [0, 2, 4, 4], [7, 8])
    name, contents = view.download
    assert name == "task.csv" and pd.read_csv(io.StringIO(contents)).ci_low.tolist() == [0, 2]


def test_single_seed_has_no_band():
    assert not any(trace.fill for trace in curves([Curve("Task", "", "IL", np.ones((1, 5)))]).render_figure().data)
