"""The documented examples and ways to install."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: "\n".join(blocks)
    for page in (ROOT / "README.md", *sorted((ROOT / "book").glob("*.md")))
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
}


def run_checked(*command, cwd):
    """Return the command's standard output, after checking its exit status."""
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text(EXAMPLES[page])
    run_checked(sys.executable, "example.py", cwd=tmp_path)


def test_packages_install_separately_and_work_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for package in ("vastlib", "book/vastbook"):
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "book/pyproject.toml"):
        shutil.copy(ROOT / name, source / name)
    for arguments in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=test", "commit", "-m", "all"]):
        run_checked("git", *arguments, cwd=source)
    install = sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", site

    run_checked(*install, f"git+{source.as_uri()}", cwd=tmp_path)
    assert (site / "vastlib/plots/view.js").exists() and not (site / "vastbook").exists()
    code = "import vastlib.plots.player; print(vastlib.__file__, len(vastlib.train('squeeze', epochs=2).scores))"
    assert run_checked(sys.executable, "-c", code, cwd=site) == f"{site}/vastlib/__init__.py 2\n"

    run_checked(*install, source / "book", cwd=tmp_path)
    assert (site / "vastbook/data/curves.csv").exists() and (site / "vastbook/pages/book.css").exists()


def test_dry_run_of_the_whole_paper(tmp_path):
    output = run_checked(sys.executable, "-m", "vastlib", "runs", "--seeds", "30", "--dry-run", cwd=tmp_path)
    assert "3720 of 3720 runs are missing" in output
    assert list(tmp_path.iterdir()) == []
