"""Sweeps on a real GPU."""

import numpy as np
import pytest
import torch

import vastlib
from vastlib import Config, Store
from vastlib.sweeps.checkpointing import complete_runs

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
SQUEEZE = Config("squeeze", 8, epochs=8, episodes=2, agent_hidden=8, central_hidden=8, device="cuda")


def create_store(directory):
    store = Store(directory)
    store.check_disk_space(0)
    return store


def test_sweep_resumes_an_interrupted_gpu_batch_bit_for_bit(tmp_path):
    expected, store = create_store(tmp_path / "expected"), create_store(tmp_path / "interrupted")
    complete_runs(expected, SQUEEZE, range(5), lambda epochs: None)
    with pytest.raises(ZeroDivisionError):
        complete_runs(store, SQUEEZE, range(5), lambda epochs: 1 / (epochs - 4), max_checkpoint_seconds=0)
    runs = vastlib.sweep([SQUEEZE, Config.create(SQUEEZE, device="cpu")], 2, runs_dir=store, workers=2)
    assert len(runs) == 4 and all(np.isfinite(run.scores).all() for run in runs)
    digests = [run.digest for run in expected.seeds(SQUEEZE)]
    assert [run.digest for run in store.seeds(SQUEEZE)] == digests and len(set(digests)) == 5


def test_finished_batch_releases_its_gpu_memory(tmp_path):
    store, config = create_store(tmp_path), Config("squeeze", 200, "qmix", epochs=3, device="cuda")
    complete_runs(store, config, [0], lambda epochs: None)
    bytes_before, bytes_during = torch.cuda.memory_allocated(), []
    complete_runs(store, config, range(1, 17), lambda epochs: bytes_during.append(torch.cuda.memory_allocated()))
    # cuBLAS keeps a workspace of up to 32 MB for each of a batch's two streams.
    assert torch.cuda.memory_allocated() - bytes_before < min(8e7, max(bytes_during) - bytes_before)
