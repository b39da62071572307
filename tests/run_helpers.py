"""A small configuration, and a comparison of runs."""

import numpy as np
import torch

from vastlib import Config

SMALL = Config("battle", 6, epochs=4, episodes=2, agent_hidden=8, central_hidden=8)


def assert_same_run(actual, expected):
    assert np.array_equal(actual.scores, expected.scores) and np.array_equal(actual.diversity, expected.diversity)
    torch.testing.assert_close(actual.learner.state_dict(), expected.learner.state_dict(), rtol=0, atol=0)
