"""Jobs and a store that the tests of sweeps send to workers. Importing this module does not import torch."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from vastlib import Store
from vastlib.storage.files import StoreError


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@dataclass
class ScriptedJob:
    """Performs `action` under the lock of `path`, and then writes the worker's process id to `path`."""

    path: Path
    action: str = "succeed"
    is_exclusive: bool = False

    @property
    def runs(self):
        return {self.path.name: self}

    def run(self, report_progress):
        self.path.with_suffix(".attempted").touch()
        with FileLock(self.path.with_suffix(".lock"), blocking=False):
            if self.action == "raise":
                raise RuntimeError("scripted failure")
            if self.action == "fill disk":
                raise StoreError("No space left on device")
            if self.action == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            self.path.write_text(str(os.getpid()))
            while self.action == "loop":
                report_progress(0.5)
                time.sleep(0.01)
        return {}


class SlowStore(Store):
    """Writes a checkpoint after every epoch, prints the epoch, and then sleeps for `delay_seconds`."""

    checkpoint_seconds = 0
    delay_seconds = 0.0

    def write_checkpoint(self, path, snapshots, failures):
        super().write_checkpoint(path, snapshots, failures)
        print("epoch", len(snapshots[0][0].scores), flush=True)
        time.sleep(self.delay_seconds)
