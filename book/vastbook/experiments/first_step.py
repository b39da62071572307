"""What the released code's first-step bug does to the policy's gradient."""

import numpy as np
import torch
from torch import Tensor

from vastbook.experiments.measurements import Measurement
from vastbook.experiments.rollouts import restore_collector
from vastlib.config import VARIANTS, Config
from vastlib.method.batch import Batch
from vastlib.method.learners.a2c import Learner
from vastlib.method.losses import (
    MIN_PROBABILITY,
    compute_log_probabilities,
    compute_returns,
    compute_score_function_loss,
)
from vastlib.storage.files import Arrays
from vastlib.storage.run import Run
from vastlib.training.process import use_training_settings

BATCH_COUNT = 20


def measure_first_steps(run: Run) -> Arrays:
    """Return statistics of the same episodes' first steps, each as the pair (without the bug, with it).

    Returns:
        advantage, probability: The first action's mean advantage, and its mean probability as the update reads it.
        clamped: The fraction of those probabilities that are below the clamp.
        moves: The fraction of agents that move in the first step.
        gradient, others: The norm of the first steps' part of the policy's mean gradient, and of all other steps'.
    """
    pair = [_measure_variant(run, Config.create(run.config, first_step=variant)) for variant in VARIANTS]
    return {key: np.array([statistics[key] for statistics in pair]) for key in pair[0]}


def _measure_variant(run: Run, config: Config) -> dict[str, float]:
    learner, collector = restore_collector(run, config)
    domain, rows, gradients = collector.domain, [], []
    positions: list[np.ndarray] = []
    with use_training_settings():
        for seed in range(BATCH_COUNT):
            positions.clear()
            batch, _ = collector.collect_batch(
                np.random.default_rng(seed), lambda: positions.append(np.array(domain.positions))
            )
            is_first = batch.times == 0
            advantages, probabilities, gradient_parts = _split_policy_gradient(learner, batch, is_first)
            moved = (positions[0] != positions[1]).any(axis=2).mean()
            rows.append(
                (advantages.mean(), probabilities.mean(), (probabilities < MIN_PROBABILITY).float().mean(), moved)
            )
            gradients.append(gradient_parts)
    means = [*np.array(rows).mean(axis=0), *torch.stack(gradients).mean(0).norm(dim=1)]
    return dict(zip(("advantage", "probability", "clamped", "moves", "gradient", "others"), map(float, means)))


def _split_policy_gradient(learner: Learner, batch: Batch, is_first: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the first steps' advantages and probabilities, and the gradients (first steps, other steps)."""
    pi = learner.policy.compute_probabilities(batch.histories.rows)
    advantages = learner.compute_advantages(
        batch, compute_returns(learner.kernels, batch.rewards, batch.is_last, learner.gamma)[:, 0], pi
    )
    log_pi = compute_log_probabilities(batch.histories, pi, batch.actions)
    gradient_parts = []
    for step_mask in (is_first, ~is_first):
        loss = compute_score_function_loss(log_pi, advantages * step_mask[:, None], batch.alive_mask)
        gradients = torch.autograd.grad(loss, list(learner.policy.parameters()), retain_graph=True)
        gradient_parts.append(torch.cat([gradient.flatten() for gradient in gradients]))
    return (
        advantages[is_first],
        batch.histories.select_choices(pi, batch.actions)[is_first].detach(),
        torch.stack(gradient_parts),
    )


FIRST_STEP = Measurement("first_step", measure_first_steps)
