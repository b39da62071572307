import os
import shutil
import sys
from pathlib import Path

import pytest
import torch

# The documented commands, and the notebooks' kernels, come from the environment that runs the tests.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture(autouse=True)
def seed_torch():
    """Torch's default seed is random, and a test's samples would also depend on the tests before it."""
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-gpu"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)
