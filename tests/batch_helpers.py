"""Small batches and trainings for tests of the method and the backends."""

import numpy as np
import torch
from scipy.sparse import csr_array

from vastlib import Config, Operator
from vastlib.backends.cpu.sparse import SparseRows
from vastlib.method.batch import Batch
from vastlib.training.loop import Training
from vastlib.training.process import use_training_settings


class Weighted(Operator):
    def __init__(self, m, state, hidden):
        super().__init__(m, state, hidden)
        self.weights = torch.nn.Linear(state, m)

    def forward(self, values):
        return (self.weights(values.state).exp() * values.taken).sum(1)


def convert_to_sparse(array):
    matrix = csr_array(array, dtype=np.float32)
    spans = np.stack([matrix.indptr[:-1], matrix.indptr[1:]], axis=1).astype(np.int32)
    return SparseRows(spans, matrix.indices.astype(np.int32), matrix.data, array.shape[1])


def build_reward_batch(rewards, is_last):
    """Return a batch of one living agent that has only rewards and episode ends."""
    rewards, is_last = torch.tensor(rewards, dtype=torch.float64), torch.tensor(is_last, dtype=torch.bool)
    times = torch.tensor([0 if step == 0 or is_last[step - 1] else 1 for step in range(len(rewards))])
    return Batch(None, None, torch.ones(len(rewards), 1), None, None, rewards, is_last, times)


def create_battle_training(**overrides):
    settings = {"episodes": 2, "epochs": 1, "agent_hidden": 8, "central_hidden": 8}
    return Training(Config("battle", 8, **settings | overrides))


def collect_batch(training):
    with use_training_settings():
        training.engine.collect_rollouts(0)
    return training.engine.batch


def compute_losses(learner, batch, rng):
    """Return the sum of each group's losses in one update, without any optimizer step."""
    losses = {}

    def record_loss(group, loss, rate_scale=None):
        losses[group] = losses[group] + loss if group in losses else loss

    learner.update(batch, rng, record_loss)
    return losses
