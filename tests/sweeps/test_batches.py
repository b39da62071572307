"""Seed batches in sweeps. The GPU's decisions are substituted here; test_gpu_sweeps.py needs a real one."""

import dataclasses
import re
from contextlib import closing

import pytest
import torch
from filelock import Timeout
from run_helpers import SMALL, assert_same_run

import vastlib
from vastlib import Config, Slurm, Store
from vastlib.storage.batches import claim_batch
from vastlib.sweeps import checkpointing
from vastlib.sweeps.checkpointing import complete_runs
from vastlib.sweeps.plan import SweepPlan
from vastlib.sweeps.runner import expand_seeds
from vastlib.training import cost, engines
from vastlib.training.loop import Training

SQUEEZE = Config("squeeze", 4, epochs=4, episodes=2, agent_hidden=8, central_hidden=8)


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path)
    store.checkpoint_seconds = 0
    store.check_disk_space(0)
    return store


@pytest.fixture
def recorder(monkeypatch):
    class RecordedTraining(Training):
        """Records each batch's seeds and first epoch, and injects faults."""

        batches, max_size, diverging_seed, default_engine_class = [], 100, None, None

        def __init__(self, config, seeds):
            super().__init__(config, seeds, self.default_engine_class)

        def run(self, after_epoch):
            if len(self.seeds) > self.max_size:
                raise torch.OutOfMemoryError
            self.batches.append((self.seeds, self.completed_epochs))
            if self.diverging_seed in self.seeds and not self.completed_epochs:
                for weight in self.get_weights(self.seeds.index(self.diverging_seed)).values():
                    weight.fill_(1e30)
            super().run(after_epoch)

    monkeypatch.setattr(checkpointing, "Training", RecordedTraining)
    return RecordedTraining


def train_seeds(store, seeds, config=SQUEEZE):
    return complete_runs(store, config, seeds, lambda epochs: None)


def interrupt_in_epoch_2(store, seeds):
    with pytest.raises(ZeroDivisionError):
        complete_runs(store, SQUEEZE, seeds, lambda epochs: 1 / (epochs - 2))


def assert_runs_match_single_training(store, seeds):
    assert sorted(run.config.seed for run in store.runs() if run.config.epochs == SQUEEZE.epochs) == seeds
    for config in expand_seeds(SQUEEZE, seeds):
        assert_same_run(store.get(config), vastlib.train(config, progress=False))
    assert [path.suffix for path in store.work_directory.iterdir() if path.suffix != ".batches"] == []


@pytest.mark.parametrize(
    ("configs", "seed_count", "workers", "expected"),
    [
        ([SQUEEZE], 8, 2, [[0, 1, 2, 3], [4, 5, 6, 7]]),
        ([SQUEEZE], 7, 3, [[0, 1, 2], [3, 4], [5, 6]]),
        ([SQUEEZE, Config.create(SQUEEZE, learning_rate=0.1)], 3, 2, [[0, 2, 4], [1, 3, 5]]),
        ([SMALL, SQUEEZE], 2, 1, [[0], [1, 3], [2]]),
    ],
)
def test_cpu_batches_are_even_and_occupy_all_workers(store, configs, seed_count, workers, expected):
    assert SweepPlan(store, expand_seeds(configs, seed_count), workers).batches == expected


def test_gpu_plan_needs_no_gpu_and_respects_host_memory(store, monkeypatch):
    monkeypatch.setattr(cost, "can_batch_seeds", lambda config: config.domain == "squeeze")
    configs = expand_seeds(Config("squeeze", 800, "qmix", device="cuda"), 30)
    assert [len(batch) for batch in SweepPlan(store, configs, slurm=Slurm(memory_gb=64)).batches] == [30]
    plan = SweepPlan(store, configs, slurm=Slurm(memory_gb=2))
    plan.check_resources()
    assert 1 < max(map(len, plan.batches)) < 2**31 / (12 * plan.costs[0].weights)
    assert "their hours are an estimate for a CPU" in plan.format_summary(30)
    configs = expand_seeds([SQUEEZE, *(Config.create(config, device="cuda") for config in (SQUEEZE, SMALL))], 1)
    assert SweepPlan(store, configs).exclusive_indices == {1, 2}
    assert SweepPlan(store, configs, workers=2).exclusive_indices == {1}


def test_estimated_time_per_seed_decreases_in_a_batch(store):
    assert SweepPlan(store, expand_seeds(SQUEEZE, 8), 1).seconds[0] < SweepPlan(store, [SQUEEZE]).seconds[0] / 2


def test_worker_divides_seeds_evenly_and_reports_mean_epochs(store, recorder, monkeypatch):
    monkeypatch.setattr(cost, "choose_max_batch_size", lambda config, estimate: 3)
    reported_epochs = []
    assert complete_runs(store, SQUEEZE, range(4), reported_epochs.append) == {}
    assert recorder.batches == [([0, 1], 0), ([2, 3], 0)]
    assert reported_epochs == [0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4]
    assert_runs_match_single_training(store, [0, 1, 2, 3])


def test_interrupted_batch_keeps_its_seeds(store, recorder, monkeypatch):
    interrupt_in_epoch_2(store, [0, 1, 2])
    monkeypatch.setattr(cost, "choose_max_batch_size", lambda config, estimate: 2)
    train_seeds(store, [3, 1])
    assert recorder.batches[1:] == [([0, 1, 2], 2), ([3], 0)]
    assert_runs_match_single_training(store, [0, 1, 2, 3])


def test_batch_interrupted_while_storing_runs_keeps_its_seeds(store, recorder, monkeypatch):
    store.checkpoint_seconds = 1000
    write_run = store.write_run
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            store, "write_run", lambda config, *snapshot: 1 / (config.seed - 2) and write_run(config, *snapshot)
        )
        train_seeds(store, [0, 1, 2])
    inode = store.path(SQUEEZE).stat().st_ino
    train_seeds(store, [2])
    assert recorder.batches == [([0, 1, 2], 0)] * 2 and store.path(SQUEEZE).stat().st_ino == inode
    assert_runs_match_single_training(store, [0, 1, 2])


def test_out_of_memory_halves_the_batch_and_keeps_its_checkpoint(store, recorder):
    interrupt_in_epoch_2(store, [0, 1, 2])
    recorder.max_size = 2
    train_seeds(store, [0, 1, 2])
    assert recorder.batches[1:] == [([0, 1], 2), ([2], 2)]
    assert_runs_match_single_training(store, [0, 1, 2])
    recorder.max_size = 0
    with pytest.raises(torch.OutOfMemoryError):
        train_seeds(store, [3, 4])


def test_non_finite_loss_fails_one_seed_across_an_interruption(store, recorder, in_process_pool):
    recorder.diverging_seed = 1
    interrupt_in_epoch_2(store, [0, 1, 2])
    with pytest.raises(vastlib.SweepError, match=r"(?s)1 of 3 runs failed.*'seed': 1.*FloatingPointError.* epoch 1:"):
        vastlib.sweep(SQUEEZE, 3, runs_dir=store.directory, workers=1)
    assert recorder.batches == [([0, 1, 2], 0), ([0, 1, 2], 2)]
    assert_runs_match_single_training(store, [0, 2])


def test_shorter_runs_are_extended_in_batches_of_equal_epochs(store, recorder):
    train_seeds(store, [0, 2], dataclasses.replace(SQUEEZE, epochs=3))
    train_seeds(store, [0, 1, 2, 3])
    assert recorder.batches[1:] == [([0, 2], 3), ([1, 3], 0)]
    assert_runs_match_single_training(store, [0, 1, 2, 3])


def test_interrupted_batch_is_regrouped_if_its_start_epochs_differ(store, recorder):
    claim_batch(store, SQUEEZE, {0: 0, 1: 0}, 2).close()
    train_seeds(store, [1], dataclasses.replace(SQUEEZE, epochs=3))
    train_seeds(store, [0, 1])
    assert recorder.batches[1:] == [([0], 0), ([1], 3)]


def test_seeds_of_a_running_batch_are_skipped(store, recorder):
    with closing(claim_batch(store, SQUEEZE, {1: 0, 2: 0}, 2)), pytest.raises(Timeout):
        train_seeds(store, [0, 1, 2, 3])
    assert recorder.batches == [([0, 3], 0)]


def test_checkpoint_interval_grows_with_its_cost_up_to_the_limit(store, monkeypatch):
    epochs = []
    monkeypatch.setattr(
        store, "write_checkpoint", lambda path, snapshots, _: epochs.append(len(snapshots[0][0].scores))
    )
    monkeypatch.setattr(checkpointing, "CHECKPOINT_SECONDS_PER_SEED", 1e12)
    store.checkpoint_seconds = 1e-9
    train_seeds(store, [0, 1])
    assert epochs == []
    complete_runs(store, SQUEEZE, [2, 3], lambda epochs: None, max_checkpoint_seconds=0)
    assert epochs == [1, 2, 3, 4]


@pytest.mark.slow
def test_device_engine_batch_resumes_bit_for_bit(store, recorder, tmp_path):
    recorder.default_engine_class = engines.DeviceEngine
    expected_store = Store(tmp_path / "uninterrupted")
    expected_store.check_disk_space(0)
    train_seeds(expected_store, [0, 1])
    interrupt_in_epoch_2(store, [0, 1])
    train_seeds(store, [0, 1])
    assert recorder.batches[-1] == ([0, 1], 2)
    assert [run.digest for run in store.seeds(SQUEEZE)] == [run.digest for run in expected_store.seeds(SQUEEZE)]


def test_sweep_counts_runs_and_not_batches(store, in_process_pool, capsys):
    vastlib.sweep(SQUEEZE, 3, runs_dir=store.directory, workers=1)
    assert re.search(r"3/3 runs 100%", capsys.readouterr().err)
