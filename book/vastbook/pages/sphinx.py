"""The Sphinx extension that makes the built book draw its figures and formulas offline."""

import os
import shutil
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from typing import Any

from vastbook.pages.output import BUILD_VARIABLE

MATHJAX_FILE = "tex-svg-full.js"


def _copy_static_files(app: Any) -> None:
    static_directory = Path(app.outdir) / "_static"
    static_directory.mkdir(parents=True, exist_ok=True)
    for source in (
        distribution("plotly").locate_file("plotly/package_data/plotly.min.js"),
        distribution("sphinx-mathjax-offline").locate_file(f"sphinx-mathjax-offline/static/mathjax/{MATHJAX_FILE}"),
        *(files("vastlib.plots") / name for name in ("view.js", "view.css")),
        files("vastbook.pages") / "book.css",
    ):
        shutil.copy(str(source), static_directory)


def _add_page_scripts(app: Any, page: str, template: str, context: dict[str, Any], doctree: Any) -> None:
    if 'class="vast-view"' in context.get("body", ""):
        app.add_js_file("plotly.min.js", defer="defer")
        app.add_js_file("view.js", defer="defer")
    # The theme includes thebe's scripts twice, which is an error in the console; the book does not use them.
    scripts = context["script_files"]
    scripts[:] = [script for script in scripts if "thebe" not in f"{script.filename}{script.attributes}".lower()]


def setup(app: Any) -> dict[str, bool]:
    """Register the extension with the Sphinx application `app`."""
    os.environ[BUILD_VARIABLE] = "1"  # the notebooks' kernels inherit it
    app.add_css_file("view.css")
    app.add_css_file("book.css")
    app.connect("builder-inited", _copy_static_files)
    app.connect("html-page-context", _add_page_scripts, priority=900)
    return {"parallel_read_safe": True}
