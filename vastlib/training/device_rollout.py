"""Collect an epoch's episodes for a batch of seeds, with the domain on the networks' device."""

import torch
from torch import Tensor

from vastlib.backends.cuda.domains import DeviceDomain
from vastlib.backends.cuda.generator import SeedBatchGenerator
from vastlib.backends.cuda.kernels import OneHotRows
from vastlib.config import Config
from vastlib.method.batch import Batch
from vastlib.method.histories import NO_ACTION, Histories, append_to_histories, take_steps
from vastlib.method.learners.released import find_first_step_sources
from vastlib.method.networks import Policy


class DeviceCollector:
    """Collects batches of a static shape: every episode is padded to the domain's longest.

    Nothing here synchronizes with the host, so that a CUDA graph can capture it. The buffers have the shape
    (seeds, episodes, time, *), and the next batch overwrites them.
    """

    def __init__(self, config: Config, domain: DeviceDomain, policy: Policy) -> None:
        self.domain, self.policy, self.history_length = domain, policy, config.history
        device, history_size = domain.alive.device, policy.hidden1.weight.shape[-2]
        shape = (domain.seed_count, domain.episodes, domain.steps)
        self.running = torch.zeros(shape, dtype=torch.bool, device=device)
        self.alive = torch.zeros((*shape, domain.n), dtype=torch.bool, device=device)
        self.actions = torch.zeros_like(self.alive, dtype=torch.int64)
        self.rewards = torch.zeros_like(self.running, dtype=torch.float64)
        self.times = torch.arange(domain.steps, device=device).expand(shape).contiguous()
        self.one_hot_rows = OneHotRows((domain.seed_count, 1, domain.n, history_size), device)
        self.histories = None if domain.one_hot else torch.zeros((*self.alive.shape, history_size), device=device)
        self.records_states = config.reads_state and not domain.constant_state
        state_count = domain.steps + 1 if self.records_states else 1  # with the state after the last step
        self.states = torch.zeros((*shape[:2], state_count, domain.state_size), device=device)
        self.overwrites_first_step = "first_step" in config.released_switches

    @torch.no_grad()
    def collect_batch(self, rng: SeedBatchGenerator) -> tuple[Batch, Tensor]:
        """Run all episodes. Return their steps, and their scores of shape (seeds, episodes)."""
        domain = self.domain
        domain.reset(rng)
        domain.write_states(self.states[:, :, 0])
        uniforms = rng.random(self.alive.shape, "float32")
        for time in range(domain.steps):
            self.running[:, :, time] = domain.running
            alive = torch.logical_and(domain.alive, domain.running.unsqueeze(-1), out=self.alive[:, :, time])
            histories = Histories(self._write_histories(time), tuple(alive.shape))
            probabilities = self.policy.compute_probabilities(histories.rows)
            if not domain.one_hot:
                probabilities = probabilities.where(alive.unsqueeze(-1), 1 / domain.action_count)
            self.actions[:, :, time] = actions = histories.sample_choices(probabilities, uniforms[:, :, time])
            self.rewards[:, :, time] = domain.step(actions, rng)
            if self.records_states:
                domain.write_states(self.states[:, :, time + 1])
        return self._build_batch(), domain.scores

    def _write_histories(self, time: int) -> Tensor | OneHotRows:
        if self.histories is None:
            return self.one_hot_rows
        histories = self.histories[:, :, time]
        if self.history_length == 1:
            self.domain.write_observations(histories)
            return histories
        observations = histories.new_empty(*histories.shape[:-1], self.domain.observation_size)
        self.domain.write_observations(observations)
        histories.copy_(self.histories[:, :, time - 1])
        actions = self.actions[:, :, time - 1].where(self.alive[:, :, time] & (time > 0), NO_ACTION)
        append_to_histories(histories, actions, observations, self.domain.action_count)
        return histories

    def _build_batch(self) -> Batch:
        lengths = self.running.sum(-1)
        if self.overwrites_first_step and self.histories is not None:
            history_times, state_times, has_state = find_first_step_sources(lengths)
            for buffer in (self.histories, self.alive):
                buffer[:, :, 0] = _take_times(buffer, history_times)
            if self.records_states:
                self.states[:, :, 0] = _take_times(self.states, state_times) * has_state.unsqueeze(-1)
        alive_mask = self.alive.flatten(1, 2).float()
        rows = self.one_hot_rows if self.histories is None else self.histories.flatten(1, 2)
        return Batch(
            histories=Histories(rows, tuple(alive_mask.shape)),
            states=self.states[:, :, :-1].flatten(1, 2) if self.records_states else self.states[:, 0],
            alive_mask=alive_mask,
            agent_positions=None,
            actions=self.actions.flatten(1, 2),
            rewards=self.rewards.flatten(1, 2),
            is_last=(self.times == lengths.unsqueeze(-1) - 1).flatten(1, 2),
            times=self.times.flatten(1, 2),
            step_mask=self.running.flatten(1, 2).float(),
        )


def _take_times(buffer: Tensor, times: Tensor) -> Tensor:
    """Index the time axis of `buffer` (seeds, episodes, time, *) with one of `times` (seeds, episodes) per episode."""
    return take_steps(buffer, times.unsqueeze(-1)).squeeze(2)
