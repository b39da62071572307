"""Training leaves its caller's process as it was."""

import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import vastlib

COUNT_PAGE_FAULTS = """
import resource, numpy as np, vastlib

def count_page_faults():
    np.ones(2_000_000)  # freeing a large block raises glibc's dynamic mmap threshold, unless mallopt was called
    array, start = np.ones(200_000), resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(200):
        (array + 1) * (array + 2)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - start

before = count_page_faults()
vastlib.train("squeeze", n=4, epochs=1, progress=False).policy
print(count_page_faults() - before)
"""


def test_seed_fixes_runs_in_threads():
    def train_weights(seed):
        return vastlib.train("battle", 4, epochs=2, seed=seed, progress=False).read_weights()["policy.output.weight"]

    expected = list(map(train_weights, range(6)))
    with ThreadPoolExecutor(3) as executor:
        np.testing.assert_array_equal(list(executor.map(train_weights, range(6))), expected)


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the allocator is not glibc's")
def test_training_leaves_allocator_unchanged():
    output = subprocess.run([sys.executable, "-c", COUNT_PAGE_FAULTS], check=True, stdout=subprocess.PIPE).stdout
    assert int(output) < 10_000  # after mallopt, each of the 400 temporary arrays would fault 390 pages
