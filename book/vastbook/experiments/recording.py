"""Record the episodes of a trained policy in Warehouse or Battle."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from vastbook.experiments.rollouts import restore_collector
from vastlib.config import RULE_ASSIGNMENTS, Config
from vastlib.domains import Battle, Warehouse
from vastlib.domains.battle import AGENTS, OPPONENTS
from vastlib.method.kernels import install_kernels
from vastlib.method.learners.released import apply_released_clusters
from vastlib.method.strategies import STRATEGY_CLASSES, MetaGrad, Spatial
from vastlib.plots.episode import Episode
from vastlib.storage.run import Run
from vastlib.training.process import seed_global_generators, use_training_settings
from vastlib.training.rollout import get_sizes


def record_episodes(
    run: Run,
    episode_count: int = 10,
    seed: int = 0,
    subteam_count: int | None = None,
    centroid_count: int | None = None,
    include_untrained: bool = False,
) -> list[Episode]:
    """Return episodes of the run's policy, with the sub-teams of each strategy. Actions never depend on sub-teams.

    Args:
        run: A run with its weights.
        episode_count: The number of episodes.
        seed: The random seed of the episodes and the sub-teams.
        subteam_count: K, by default the run's. The run's MetaGrad is included only at its own K.
        centroid_count: Spatial's number of clusters, by default that of the run's variant.
        include_untrained: Add a MetaGrad with initial weights: its samples as "untrained", and each agent's most
            probable sub-team as "likeliest".
    """
    subteam_count = subteam_count or run.config.k
    # These settings make the collector record states and positions, and the first step without the released bug.
    settings = {"method": "vast", "operator": "qtran", "assignment": "spatial", "first_step": "paper"}
    config = Config.create(run.config, **settings, eta=subteam_count / run.config.n, episodes=episode_count)
    learner, collector = restore_collector(run, config)
    domain, rng, snapshots = collector.domain, np.random.default_rng(seed), []
    assert isinstance(domain, Battle | Warehouse)

    def take_snapshot() -> None:
        arrays = (
            (domain.army_positions, domain.health) if isinstance(domain, Battle) else (domain.positions, domain.items)
        )
        snapshots.append([array.copy() for array in arrays])

    with use_training_settings(), torch.no_grad():
        batch, _ = collector.collect_batch(rng, take_snapshot)
        values = learner.compute_action_values(batch).numpy()
        subteams = {}
        has_metagrad = isinstance(learner.strategy, MetaGrad) and not learner.strategy.seeks_synergy
        if learner.strategy and has_metagrad and subteam_count == run.config.k:
            subteams["metagrad"] = learner.strategy(batch, rng).subteams
        for name in RULE_ASSIGNMENTS:
            strategy = apply_released_clusters(
                STRATEGY_CLASSES[name](subteam_count, get_sizes(config, domain), 0), config
            )
            install_kernels(strategy, learner.kernels)
            if isinstance(strategy, Spatial) and centroid_count:
                strategy.cluster_count = centroid_count
            subteams[name] = strategy(batch, rng).subteams
        if include_untrained:
            seed_global_generators(run.config.seed)
            untrained = MetaGrad(subteam_count, get_sizes(config, domain), config.central_hidden)
            install_kernels(untrained, learner.kernels)
            histories, probabilities = untrained.compute_distribution(batch)
            subteams["untrained"] = untrained.sample_subteams(histories, probabilities, rng)
            subteams["likeliest"] = histories.expand_outputs(probabilities.argmax(-1))

    ends, episodes = np.flatnonzero(batch.is_last.numpy()) + 1, []
    for index, (start, end) in enumerate(zip([0, *ends], ends)):
        positions, status = (np.array([step[part][index] for step in snapshots[: end - start]]) for part in range(2))
        alive, labels = batch.alive[start:end], {name: indices[start:end].numpy() for name, indices in subteams.items()}
        labels["spatial"] = align_cluster_labels(labels["spatial"], alive)
        shared = (
            batch.actions[start:end].numpy(),
            values[start:end],
            labels,
            subteam_count,
            float(domain.scores[index]),
        )
        if isinstance(domain, Battle):
            floor, opponents = np.ones((domain.side, domain.side), int), (positions[:, OPPONENTS], status[:, OPPONENTS])
            episodes.append(Episode(floor, positions[:, AGENTS], alive, status[:, AGENTS], *shared, *opponents))
        else:
            episodes.append(Episode(domain.kinds, positions, alive, status.sum(axis=2), *shared))
    return episodes


def align_cluster_labels(labels: np.ndarray, alive: np.ndarray) -> np.ndarray:
    """Return `labels` with each step's clusters renumbered so that the most living agents keep their label.

    Both arguments have the shape (steps, agents).
    """
    labels, cluster_count = labels.copy(), labels.max() + 1
    for step in range(1, len(labels)):
        overlap = np.zeros((cluster_count, cluster_count))
        np.add.at(overlap, (labels[step], labels[step - 1]), alive[step])
        labels[step] = linear_sum_assignment(overlap, maximize=True)[1][labels[step]]
    return labels
