"""Estimate what a run will take before it starts."""

import dataclasses
from contextlib import closing
from typing import NamedTuple

import psutil
import torch

from vastlib import domains
from vastlib.config import LEARNED_ASSIGNMENTS, Config
from vastlib.method.learners.registry import build_learner
from vastlib.training.engines import can_batch_seeds
from vastlib.training.process import use_training_settings
from vastlib.training.rollout import get_sizes

PROCESS_BYTES = 4e8
MAX_CPU_BATCH_SIZE, MAX_CPU_BATCH_BYTES = 32, 1.2e9  # larger batches gain little
MAX_GPU_BATCH_SIZE = 1024


class Cost(NamedTuple):
    """The needs of one seed."""

    weights: int
    memory: float  # bytes, with the process's own, if every episode runs as long as a measured or the longest one
    seconds: float  # on one core, within a factor of about two


def estimate_cost(config: Config) -> Cost:
    """Estimate the cost of `config`, with constants that are fitted to the benchmark."""
    with use_training_settings(), closing(domains.create_domain(dataclasses.replace(config, episodes=1))) as domain:
        sizes, (length, density, episode_seconds) = get_sizes(config, domain), domain.estimate_episode_cost()
        with torch.device("meta"):  # shapes without memory
            weight_count = sum(weight.numel() for weight in build_learner(config, sizes).parameters())
    step_count, is_dense = config.episodes * length, config.device == "cuda"
    row_count = config.n if domain.one_hot else step_count * config.n
    input_floats = 0 if domain.one_hot else sizes.history * (2 if is_dense else 8 * density)
    row_floats = input_floats + 8 * config.agent_hidden * (1 + is_dense)  # what the update holds per history
    step_floats = config.n * (30 + sizes.actions) + sizes.state * (1 + 2 * is_dense)
    if config.is_vast and config.assignment in LEARNED_ASSIGNMENTS:
        row_floats += 5 * config.central_hidden * (1 + is_dense) + 4 * config.k
        step_floats += 4 * config.n * config.k * is_dense
    if config.reads_state:
        step_floats += 24 * config.central_hidden * is_dense
    state_count = 1 if domain.constant_state else step_count
    mixer_floats = config.k * config.central_hidden * state_count * (config.operator == "qmix")
    floats = (5 + 2 * is_dense) * weight_count + row_count * row_floats + step_count * step_floats
    floats += (4 + 3 * is_dense) * mixer_floats
    epoch_seconds = 1e-3 + 4e-5 * length + 1e-9 * (1.4 * weight_count + row_count * row_floats + 7 * mixer_floats)
    if config.learner == "ppo":
        epoch_seconds *= config.passes
    epoch_seconds += config.episodes * episode_seconds
    return Cost(weight_count, PROCESS_BYTES + 4 * floats, config.epochs * epoch_seconds)


def check_resources(config: Config, cost: Cost) -> None:
    """Raise an error if this machine cannot train `config`."""
    if config.device == "cuda" and not torch.cuda.is_available():
        raise ValueError("device is 'cuda', but torch finds no GPU here. Use device='cpu', or a CUDA build of torch.")
    memory_sizes = {"this machine": psutil.virtual_memory().total}
    if config.device == "cuda":
        memory_sizes = {"the GPU": torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory}
    for owner, memory_size in memory_sizes.items():
        if cost.memory > memory_size:
            raise MemoryError(
                f"This run would need about {cost.memory / 1e9:,.1f} GB of memory ({cost.weights:,} weights), and "
                f"{owner} has {memory_size / 1e9:,.1f} GB. Decrease n, eta, episodes or history."
            )


def choose_max_batch_size(config: Config, cost: Cost, gpu_bytes: float | None = None) -> int:
    """Return how many seeds of `config` to train as one batch at most.

    Args:
        gpu_bytes: The GPU memory that the batch may take. By default most of what is free on the current GPU.
    """
    if not can_batch_seeds(config):
        return 1
    seed_bytes = cost.memory - PROCESS_BYTES
    if config.device == "cpu":
        return max(1, min(MAX_CPU_BATCH_SIZE, int(MAX_CPU_BATCH_BYTES / seed_bytes)))
    gpu_bytes = gpu_bytes or 0.85 * torch.cuda.mem_get_info()[0]
    return max(1, min(MAX_GPU_BATCH_SIZE, int(gpu_bytes / seed_bytes)))
