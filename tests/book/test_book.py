"""The built book, and its pages and the explorer in a real browser. The build runs every notebook with its defaults."""

import html
import os
import re
import secrets
import socket
import subprocess
import time

import pandas as pd
import pytest
from book_helpers import ROOT
from browser_helpers import assert_controls_match_plots_after, open_page
from playwright.sync_api import expect

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("book")]
PAGES = re.findall(r"book/(\w+)", (ROOT / "_toc.yml").read_text())
PLOT_COUNTS = {
    "index": 6,
    "quickstart": 1,
    "table1": 1,
    "environments": 3,
    "claims": 4,
    "differences": 3,
    "control": 3,
    "ppo": 3,
    "ratio": 4,
    "scale": 8,
    "assignment": 5,
}
PLOT_COUNTS |= {f"fig{number}": count for number, count in enumerate((2, 2, 3, 6, 3, 6, 3, 9, 3, 6), start=1)}


@pytest.fixture(scope="module")
def html_directory(tmp_path_factory):
    output_directory, stored_files = tmp_path_factory.mktemp("book"), set((ROOT / "runs").rglob("*.npz"))
    command = ["jupyter-book", "build", ".", "--warningiserror", "--keep-going", "--path-output", output_directory]
    build = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert build.returncode == 0, build.stdout + build.stderr
    assert set((ROOT / "runs").rglob("*.npz")) == stored_files, (
        "the book needs runs or measurements that are not stored"
    )
    return output_directory / "_build/html/book"


def test_book_builds_with_all_figures_and_tables(html_directory):
    pages = {name: (html_directory / f"{name}.html").read_text() for name in PAGES}
    assert {name for name, text in pages.items() if 'class="vast-view"' in text} == set(PLOT_COUNTS)
    for name, text in pages.items():  # a figure that fails to render shows a traceback, but does not stop the build
        assert "output traceback" not in text and "The store holds no" not in text and len(text.encode()) < 3e6, name


def test_readme_repeats_the_results_of_the_front_page(html_directory):
    outputs = re.findall(r'<(?:p|ul) class="vast-text">(.*?)</(?:p|ul)>', (html_directory / "index.html").read_text())
    sentences = re.findall(r"\S.*?\.(?= |$)", html.unescape(re.sub("</?li>", " ", " ".join(outputs))))
    readme = (ROOT / "README.md").read_text()
    assert len(sentences) == 14 and [sentence for sentence in sentences if sentence not in readme] == []


@pytest.mark.parametrize("name", PAGES)
def test_page_draws_offline_on_a_phone_in_dark_mode(browser, html_directory, name):
    options = {"viewport": {"width": 390, "height": 800}, "color_scheme": "dark"}
    page, errors = open_page(browser, html_directory / f"{name}.html", **options)
    expect(page.locator(".js-plotly-plot:has(.trace)")).to_have_count(PLOT_COUNTS.get(name, 0))
    expect(page.locator("mjx-container")).to_have_count(page.locator(".math").count())
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert errors == []
    page.close()


@pytest.mark.parametrize("name", ["fig3", "fig6"])  # together they have every kind of control
def test_controls_match_plots_after_back(browser, html_directory, name):
    page, _ = open_page(browser, html_directory / f"{name}.html")
    assert_controls_match_plots_after("back", page)
    page.close()


def test_player_follows_its_controls(browser, html_directory):
    page, errors = open_page(browser, html_directory / "fig6.html", viewport={"width": 1300, "height": 1200})
    grid, slider = page.locator(".js-plotly-plot").first, page.locator(".vast-slider input")
    step_label, screenshots = page.locator(".vast-slider-row output"), [grid.screenshot()]
    box = slider.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"], box["y"] + box["height"] / 2, steps=4)
    page.mouse.up()
    expect(step_label).to_have_text("step 0")
    expect(grid.locator(".scatterlayer .point")).to_have_count(160)
    screenshots.append(grid.screenshot())
    page.get_by_label("Left").select_option("Fixed")
    screenshots.append(grid.screenshot())
    assert page.evaluate("document.querySelectorAll('.js-plotly-plot')[1].data[0].y") == [4] * 20
    grid.locator(".scatterlayer .point").last.hover(force=True)
    expect(grid.locator(".hovertext")).to_contain_text(re.compile("health 3.*action.*value.*sub-team 19"))
    page.get_by_role("button", name="late").click()
    screenshots.append(grid.screenshot())
    page.get_by_label("Trained for").select_option(index=0)
    screenshots.append(grid.screenshot())
    assert len(set(screenshots)) == len(screenshots)
    slider.fill("0")
    page.get_by_role("button", name="Play").click()
    expect(step_label).not_to_have_text("step 0")
    assert errors == []
    page.close()


def test_eta_slider_moves_the_curve(browser, html_directory):
    page, errors = open_page(browser, html_directory / "ratio.html")
    script = "(([top, bottom]) => [top.data[1].x, bottom.data[0].y])(document.querySelectorAll('.js-plotly-plot'))"
    initial_k, initial_curve = page.evaluate(script)
    page.locator(".vast-slider input").fill("4")
    expect(page.locator(".vast-slider-row output")).to_have_text("η = 1")
    k, curve = page.evaluate(script)
    assert (initial_k, k) == ([4], [16]) and curve != initial_curve and errors == []
    page.close()


def test_curves_follow_their_controls(browser, html_directory):
    page, _ = open_page(browser, html_directory / "fig8.html")
    script = "document.querySelectorAll('.js-plotly-plot')[2].data.map(trace => trace.meta)"
    assert {meta["Variant"] for meta in page.evaluate(script)} == {"released"}
    page.get_by_label("Variant").select_option("paper")
    page.get_by_label("Single seeds").check()
    page.get_by_label("Published").uncheck()
    page.get_by_label("QMIX").uncheck()
    drawn = page.evaluate(script)
    assert {meta["Variant"] for meta in drawn} == {"paper"}
    assert {key for meta in drawn for key in meta} == {"Variant", "Single seeds", "VAST(¼)", "VAST(½)", "QTRAN", "IL"}
    with page.expect_download() as download:
        page.get_by_text("Download the data").click()
    assert len(pd.read_csv(download.value.path())) == 9 * 5 * 2 * 100
    page.close()


def test_explorer_in_jupyterlab(browser, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port, token = probe.getsockname()[1], secrets.token_hex()
    notebook = (ROOT / "book/explorer.ipynb").read_text().replace("runs_dir = None", f"runs_dir = '{ROOT}/runs'")
    (tmp_path / "explorer.ipynb").write_text(notebook)
    offline = ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    offline.append("--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate")
    command = ["jupyter-lab", "--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}", *offline]
    directories = dict.fromkeys(("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR"), str(tmp_path / "home"))
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | directories | {"JUPYTER_TOKEN": token}) as server:
        try:
            while server.poll() is None and socket.socket().connect_ex(("127.0.0.1", port)):
                time.sleep(0.2)
            page = browser.new_page(viewport={"width": 1300, "height": 1500})
            page.set_default_timeout(120_000)
            page.goto(f"http://127.0.0.1:{port}/lab/tree/explorer.ipynb?token={token}")
            page.get_by_text("| Idle").wait_for()
            page.get_by_role("menuitem", name="Run", exact=True).click()
            page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()
            agents = page.locator(".js-plotly-plot .scatterlayer .trace").nth(1).locator(".point")
            bars = page.locator(".js-plotly-plot .barlayer .trace").first.locator(".point")

            def press_slider_key(label, key):
                page.locator(".widget-slider", has_text=label).locator(".noUi-handle").press(key)

            expect(agents).to_have_count(80, timeout=120_000)
            expect(bars).to_have_count(20)
            press_slider_key("step", "End")
            expect(agents).not_to_have_count(80, timeout=30_000)
            press_slider_key("η", "ArrowRight")
            expect(bars).to_have_count(21, timeout=60_000)
            expect(page.get_by_text("Spatial is selected")).to_be_visible()
            page.get_by_label("strategy").select_option("MetaGrad")
            expect(bars).to_have_count(20, timeout=60_000)
        finally:
            server.terminate()
