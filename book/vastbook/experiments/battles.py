"""How the army and its sub-teams behave in recorded episodes of Battle."""

from collections.abc import Sequence

import numpy as np

from vastbook.experiments.measurements import Measurement
from vastbook.experiments.recording import record_episodes
from vastlib.domains.battle import REACH
from vastlib.plots.episode import Episode
from vastlib.storage.files import Arrays
from vastlib.storage.run import Run

CENTROID_COUNT = 10  # Spatial's, as in the paper's Figure 6
TACTICS = ("defend", "split")


def compute_opponent_distances(episode: Episode) -> np.ndarray:
    """Return each agent's Chebyshev distance to the nearest living opponent, of shape (steps, agents)."""
    assert episode.opponent_positions is not None and episode.opponent_health is not None
    distances = np.abs(episode.positions[:, :, None] - episode.opponent_positions[:, None]).max(axis=3)
    return np.where(episode.opponent_health[:, None] > 0, distances, len(episode.cell_kinds)).min(axis=2)


def find_key_steps(episode: Episode) -> dict[str, int]:
    """Return the first steps by which 5% ("early"), 50% ("middle") and 95% ("late") of the deaths have happened."""
    assert episode.opponent_health is not None
    deaths = (~episode.alive).sum(axis=1) + (episode.opponent_health == 0).sum(axis=1)
    fractions = {"early": 0.05, "middle": 0.5, "late": 0.95}
    return {name: int(np.argmax(deaths >= fraction * deaths[-1])) for name, fraction in fractions.items()}


def summarize_battle(episode: Episode) -> dict[str, float]:
    """Return the episode's statistics. The keys are stored, and `split`, `spread` and `advance` are of its middle step.

    Returns:
        score: The episode's score.
        in_use: The mean number of MetaGrad's sub-teams that hold a living agent.
        split: The smaller of two fractions of the living: those who see an opponent, and those twice as far away.
        spread: Their root-mean-square distance from their centre, relative to that at the start.
        advance: Their centre's x, relative to the grid's side.
        each strategy's name: The fraction of the variance of the opponent distance that an agent's sub-team explains.
    """
    distances, step = compute_opponent_distances(episode), find_key_steps(episode)["middle"]
    army, army_distances = episode.positions[step, episode.alive[step]], distances[step, episode.alive[step]]
    used_counts = [len(set(labels[alive])) for labels, alive in zip(episode.subteams["metagrad"], episode.alive)]
    summary = {
        "score": episode.score,
        "in_use": np.mean(used_counts),
        "split": min(np.mean(army_distances <= REACH), np.mean(army_distances > 2 * REACH)),
        "spread": np.sqrt(army.var(axis=0).sum() / max(episode.positions[0].var(axis=0).sum(), 1e-9)),
        "advance": (army[:, 0].mean() + 0.5) / len(episode.cell_kinds),
    }
    living_distances = distances[episode.alive]
    for strategy, subteams in episode.subteams.items():
        labels = subteams[episode.alive]
        subteam_means = np.bincount(labels, living_distances) / np.bincount(labels).clip(1)
        summary[strategy] = subteam_means[labels].var() / max(living_distances.var(), 1e-9)
    return {key: float(value) for key, value in summary.items()}


def summarize_battles(episodes: Sequence[Episode]) -> Arrays:
    """Return the statistics of `summarize_battle` as arrays of shape (episodes,)."""
    rows = list(map(summarize_battle, episodes))
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def match_tactic(summary: Arrays, tactic: str) -> np.ndarray:
    """Return whether each episode of `summary` shows `tactic`, one of `TACTICS`, as an array of shape (episodes,)."""
    splits = summary["split"] >= 0.2
    return {"split": splits, "defend": ~splits & (summary["spread"] < 1) & (summary["advance"] < 0.5)}[tactic]


def record_battles(run: Run, include_untrained: bool = False) -> list[Episode]:
    """Return the ten episodes by which the book judges the policy of `run`. See `record_episodes`."""
    return record_episodes(run, centroid_count=min(CENTROID_COUNT, run.config.k), include_untrained=include_untrained)


BATTLE_SUMMARY = Measurement("army", lambda run: summarize_battles(record_battles(run, include_untrained=True)))
