import runpy

import numba

from vastlib.compilation import hash_sources

KERNELS = """
from vastlib.compilation import compile_kernel

@compile_kernel()
def get_value():
    return VALUE
"""


def run_kernel(directory):
    value = runpy.run_path(directory / "constants.py")["VALUE"]
    hash_sources.cache_clear()
    return runpy.run_path(str(directory / "kernels.py"), {"VALUE": value}, "kernels")["get_value"]()


def test_cached_kernel_follows_a_neighboring_file(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    for value in (1, 2):
        (tmp_path / "constants.py").write_text(f"VALUE = {value}")
        assert run_kernel(tmp_path) == value
    assert list(tmp_path.glob("__pycache__/*.nbi"))


def test_kernel_runs_without_a_writable_cache_directory(tmp_path, monkeypatch):
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "constants.py").write_text("VALUE = 3")
    (tmp_path / "__pycache__").touch()  # a file in place of a directory stops even the superuser
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "__pycache__"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    assert run_kernel(tmp_path) == 3
    assert not list(tmp_path.rglob("*.nbi"))
