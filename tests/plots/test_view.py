from importlib.resources import files

import pytest
from browser_helpers import assert_controls_match_plots_after, open_page

from vastlib.plots.view import STEP, Dropdown, Slider, Toggle, Track, View


def build_view():
    traces = [{"x": [0], "y": [0], "meta": meta} for meta in ({"Variant": "a"}, {"Variant": "b"}, {"Extra": True})]
    tracks = [Track(0, 0, "y", [[1], [2], [3]], {}), Track(0, 1, "y", [[4], [5]], {"Variant": "b"})]
    panel = {"title": "</script>", "data": traces, "layout": {"height": 100}}
    return View([panel], [Dropdown("Variant", ["a", "b"], "a")], [Toggle("Extra")], Slider("step", 2), tracks)


def test_state_selects_traces_and_track_values():
    figure = build_view().render_static_figure({"Variant": "b", "Extra": False, STEP: 2})
    assert [(trace.visible, trace.y) for trace in figure.data] == [(False, (3,)), (True, (5,)), (False, (0,))]


@pytest.mark.slow
@pytest.mark.parametrize("navigation", ["back", "reload"])
def test_controls_match_plots_after_navigation(browser, tmp_path, navigation):
    sources = files("plotly") / "package_data/plotly.min.js", files("vastlib.plots") / "view.js"
    scripts = "".join(f'<script defer src="{source.as_uri()}"></script>' for source in sources)
    (tmp_path / "view.html").write_text(f'<meta charset="utf-8">{scripts}{build_view().render_html()}')
    (tmp_path / "index.html").write_text("another page")
    page, errors = open_page(browser, tmp_path / "view.html")
    assert_controls_match_plots_after(navigation, page)
    assert page.locator(".vast-title").inner_text() == "</script>" and errors == []
