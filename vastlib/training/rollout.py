"""Collect an epoch's episodes from a domain on the CPU, by sampling the policy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vastlib.backends.cpu.histories import DistinctHistories, sample_rows
from vastlib.backends.cpu.kernels import CpuKernels
from vastlib.backends.cpu.policy_evaluator import PolicyEvaluator
from vastlib.backends.cpu.sparse import SparseRows
from vastlib.backends.cpu.unique_rows import ZERO_ROW, UniqueRowIndex
from vastlib.backends.cuda.kernels import OneHotRows
from vastlib.backends.seed_batch import GeneratorStack
from vastlib.config import Config
from vastlib.domains import Domain
from vastlib.method.batch import Batch, Sizes
from vastlib.method.histories import NO_ACTION, Histories, append_to_histories
from vastlib.method.learners.released import find_first_step_sources
from vastlib.method.networks import Policy
from vastlib.training.process import seed_global_generators


def get_sizes(config: Config, domain: Domain) -> Sizes:
    """Return the widths of the networks for `config` in `domain`."""
    history_size = config.history * (domain.observation_size + domain.action_count) - domain.action_count
    return Sizes(history_size, domain.state_size, domain.action_count, masked=domain.space_encoder is not None)


def create_epoch_generator(config: Config, seed: int, epoch: int) -> np.random.Generator:
    """Return the generator of one epoch. For custom code, also seed the global generators from it."""
    rng = np.random.default_rng([seed, epoch])
    if config.has_custom_components:
        seed_global_generators(int(rng.integers(2**32)), config.device)
    return rng


def create_collector(config: Config, domains: Sequence[Domain], policy: Policy) -> "RolloutCollector | OneHotCollector":
    """Return the collector for `domains`, of which there is one per seed of `policy`."""
    domain = domains[0]
    if domain.one_hot and domain.steps == 1 and domain.constant_state and not config.reads_positions:
        return OneHotCollector(domains, policy)
    return RolloutCollector(config, domain, policy)


class RolloutCollector:
    """Collects batches from one domain. A batch is valid until the next one, which reuses its memory."""

    def __init__(self, config: Config, domain: Domain, policy: Policy) -> None:
        self.domain, self.policy, self.device = domain, policy, policy.output.weight.device
        history_size = get_sizes(config, domain).history
        self.history_index, self.state_index = UniqueRowIndex(history_size), UniqueRowIndex(domain.state_size)
        self.probabilities = np.empty((0, domain.action_count), np.float32)  # π of each distinct history
        self.is_sparse = isinstance(policy.kernels, CpuKernels)
        self.evaluator = PolicyEvaluator(policy) if self.is_sparse and not policy.has_action_masks else None
        self.histories = torch.zeros(domain.episodes, domain.n, history_size) if config.history > 1 else None
        self.records_states = config.reads_state and not domain.constant_state
        self.records_positions = config.reads_positions
        self.overwrites_first_step = "first_step" in config.released_switches

    @torch.no_grad()
    def collect_batch(
        self, rng: np.random.Generator, before_step: Callable[[], object] | None = None
    ) -> tuple[Batch, Any]:
        """Run all episodes to their end. Return their steps, and their scores as an array of shape (episodes,)."""
        domain = self.domain
        domain.reset(rng)
        self.history_index.clear()
        self.state_index.clear()
        self.evaluated_row_count = 0
        records: dict[str, list[np.ndarray]] = {name: [] for name in ("running", "rows", "actions", "rewards")}
        state_rows, positions = [self.state_index.add_rows(domain.get_states(), domain.running)], []
        for _ in range(domain.steps):
            if before_step:
                before_step()
            running = domain.running.copy()
            rows = self.history_index.add_rows(self._get_histories(records), domain.alive & running[:, None])
            self._evaluate_new_rows()
            actions = sample_rows(self.probabilities, rows, rng.random(rows.shape, np.float32))
            if self.records_positions:
                positions.append(np.array(domain.positions, np.float32))
            rewards = np.array(domain.step(actions), np.float64)
            for record, values in zip(records.values(), (running, rows, actions, rewards)):
                record.append(values)
            if self.records_states:
                state_rows.append(self.state_index.add_rows(domain.get_states(), running))
            if not np.count_nonzero(domain.running):  # a faster call than `any`
                break
        lists = (*records.values(), state_rows, positions)
        arrays = (np.array(steps).swapaxes(0, 1) if steps else None for steps in lists)
        return self._build_batch(*arrays), domain.scores

    def _get_histories(self, records: dict[str, list[np.ndarray]]) -> np.ndarray:
        observations = self.domain.get_observations()
        if self.histories is None:
            return observations
        actions = np.full(self.domain.alive.shape, NO_ACTION)
        if records["rows"]:
            actions = np.where(records["rows"][-1] != ZERO_ROW, records["actions"][-1], NO_ACTION)
        append_to_histories(self.histories, torch.tensor(actions), torch.tensor(observations), self.domain.action_count)
        return self.histories.numpy()

    def _evaluate_new_rows(self) -> None:
        first_row, row_count = self.evaluated_row_count, self.history_index.row_count
        if row_count == first_row:
            return
        if row_count > len(self.probabilities):
            self.probabilities = np.resize(self.probabilities, (2 * row_count, self.domain.action_count))
        if self.evaluator:
            self.evaluator.write_probabilities(self.history_index, first_row, self.probabilities)
        else:
            rows = self._move_rows(self.history_index.get_rows(first_row))
            self.probabilities[first_row:row_count] = self.policy.compute_probabilities(rows).numpy(force=True)
        if first_row == 0:
            self.probabilities[ZERO_ROW] = 1 / self.domain.action_count
        self.evaluated_row_count = row_count

    def _move_rows(self, rows: SparseRows) -> SparseRows | Tensor:
        return rows if self.is_sparse else rows.to_dense().to(self.device)

    def _build_batch(self, *arrays: Any) -> Batch:
        """Keep the steps of running episodes. Each array has the shape (episodes, time, *)."""
        running, rows, actions, rewards, state_rows, positions = arrays
        lengths, (episodes, times) = running.sum(axis=1), running.nonzero()
        if self.overwrites_first_step:
            history_times, state_times, has_state = map(Tensor.numpy, find_first_step_sources(torch.tensor(lengths)))
            rows[:, 0] = rows[np.arange(len(rows)), history_times]
            if self.records_states:
                state_rows[:, 0] = np.where(has_state, state_rows[np.arange(len(rows)), state_times], ZERO_ROW)
        state_rows = state_rows[episodes, times] if self.records_states else state_rows[0, :1]
        rows, history_rows = rows[episodes, times], self.history_index.get_rows()
        if self.evaluator:
            self.evaluator.attach_outputs(history_rows)
        histories: Histories = DistinctHistories(history_rows, torch.from_numpy(rows))
        if not self.is_sparse:
            histories = Histories(history_rows.to_dense().to(self.device)[rows], rows.shape)
        fields = {
            "alive_mask": (rows != ZERO_ROW).astype(np.float32),
            "agent_positions": None if positions is None else positions[episodes, times],
            "actions": actions[episodes, times],
            "rewards": rewards[episodes, times],
            "is_last": times == lengths[episodes] - 1,
            "times": times,
        }
        tensors: Any = {
            name: None if x is None else torch.as_tensor(x, device=self.device) for name, x in fields.items()
        }
        return Batch(histories, self._move_rows(self.state_index.get_rows().index_select(0, state_rows)), **tensors)


class OneHotCollector:
    """Collects batches from a one-step domain with one-hot observations and a constant state, for any number of seeds.

    Only the actions and the rewards change between its batches.

    Args:
        domains: One per seed of `policy`.
    """

    def __init__(self, domains: Sequence[Domain], policy: Policy) -> None:
        self.domains, self.policy, domain = domains, policy, domains[0]
        weight = policy.hidden1.weight
        shape, history_size = (*weight.shape[:-2], domain.episodes, domain.n), weight.shape[-2]
        self.states: Any = torch.tensor(domain.get_states()[0], device=weight.device).expand(*shape[:-2], 1, -1)
        self.histories = Histories(OneHotRows((1, domain.n, history_size), weight.device), shape)
        self.evaluator = None
        if isinstance(policy.kernels, CpuKernels):
            rows = SparseRows.from_indices(np.arange(history_size - domain.n, history_size)[:, None], history_size)
            self.histories = DistinctHistories(rows, torch.arange(domain.n).expand(shape).contiguous())
            state_index = UniqueRowIndex(domain.state_size)
            state_rows = state_index.add_rows(domain.get_states()[:1], np.ones(1, bool))
            self.states = state_index.get_rows().index_select(0, state_rows)
            self.evaluator = PolicyEvaluator(policy)
        self.alive_mask = torch.ones(shape, device=weight.device)
        self.is_last = torch.ones(shape[:-1], dtype=torch.bool, device=weight.device)
        self.times = torch.zeros_like(self.is_last, dtype=torch.int64)

    @torch.no_grad()
    def collect_batch(self, rng: np.random.Generator | GeneratorStack) -> tuple[Batch, Any]:
        """Return the steps, and the scores as an array of shape (..., episodes)."""
        histories, device = self.histories, self.alive_mask.device
        for domain, generator in zip(self.domains, rng.generators if isinstance(rng, GeneratorStack) else [rng]):
            domain.reset(generator)
        logits = self.evaluator.compute_logits(histories.rows) if self.evaluator else None
        probabilities = self.policy.compute_probabilities(histories.rows, logits)
        actions = histories.sample_choices(
            probabilities, torch.from_numpy(rng.random(histories.shape, np.float32)).to(device)
        )
        actions_by_seed = actions.numpy(force=True).reshape(-1, *histories.shape[-2:])
        rewards = np.array([domain.step(x) for domain, x in zip(self.domains, actions_by_seed)], np.float64)
        scores = np.array([domain.scores for domain in self.domains])
        reward_tensor = torch.from_numpy(rewards.reshape(self.times.shape)).to(device)
        batch = Batch(histories, self.states, self.alive_mask, None, actions, reward_tensor, self.is_last, self.times)
        return batch, scores.reshape(self.times.shape)
