"""The calculations behind the chapters on the method and on PPO."""

import numpy as np
import pytest

import vastlib
from vastbook.experiments.recording import record_episodes
from vastbook.experiments.theorem import compute_regrets
from vastbook.pages.ppo_comparison import find_first_epoch_above


@pytest.mark.parametrize("operator", ["vdn", "qmix"])
def test_theorem_1_holds_for_monotonic_operators(operator):
    assert compute_regrets(operator, subteam_count=3, sample_count=3).max() < 1e-6


def test_theorem_1_fails_for_untrained_qtran():
    assert compute_regrets("qtran").max() > 1e-3


@pytest.mark.parametrize("method", ["vast", "ippo", "mappo"])
def test_ppo_run_records_one_value_per_agent_step(method):
    run = vastlib.train("battle", 8, method=method, learner="ppo", epochs=1, progress=False)
    (episode,) = record_episodes(run, episode_count=1, subteam_count=2)
    assert episode.values.shape == episode.alive.shape


def test_first_epoch_above_a_level():
    series = np.array([[0] * 20 + [4] * 20, [0] * 40])  # the mean steps from 0 to 2 in epoch 21
    assert (find_first_epoch_above(series, 1), find_first_epoch_above(series, 2)) == (26, None)
