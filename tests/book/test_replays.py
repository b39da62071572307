"""Figures 6 and 10 select, caption and play one policy."""

import dataclasses

import numpy as np
import pytest

from vastbook import Parameters
from vastbook.experiments import battles
from vastbook.experiments.measurements import measure_run
from vastbook.experiments.recording import align_cluster_labels
from vastbook.pages.replays import BattleReplays
from vastlib import Config, Store, sweep, train
from vastlib.plots.episode import Episode
from vastlib.storage import files

CONFIG = Config("battle", n=8, eta=0.25, epochs=4)


def make_parameters(runs_dir, **values):
    return Parameters({"runs_dir": runs_dir, "n": 8, "epochs": 4, "variant": "paper"} | values)


def make_battle(final_xs):
    """Four agents in a row, and two opponents at x = 9, of which one dies."""
    positions = np.array([[(x, 0) for x in xs] for xs in ([0, 2, 4, 6], final_xs)])
    ones, subteams = np.ones((2, 4)), {"metagrad": positions[..., 0], "single": np.zeros((2, 4), int)}
    opponents, health = np.full((2, 2, 2), (9, 0)), np.array([[3, 3], [3, 0]])
    return Episode(np.ones((18, 18)), positions, ones > 0, ones, ones, ones, subteams, 4, 1, opponents, health)


def test_battle_summary_matches_manual_calculation():
    summary = battles.summarize_battles([make_battle([0, 9, 9, 9]), make_battle([6, 6, 7, 7])])
    assert summary["split"][0] == 0.25 and summary["spread"][1] == pytest.approx(0.5 / 5**0.5)
    assert battles.match_tactic(summary, "split").tolist() == [True, False]
    assert battles.match_tactic(summary, "defend").tolist() == [False, True]
    assert [summary[key][0] for key in ("metagrad", "single", "in_use")] == pytest.approx([1, 0, 3])


def test_aligned_labels_keep_the_clusters():
    labels = np.array([[0, 0, 1, 1, 2], [2, 2, 0, 1, 1], [1, 1, 2, 0, 0]])
    expected = [[0, 0, 1, 1, 2], [0, 0, 1, 2, 2], [0, 0, 1, 2, 2]]
    assert align_cluster_labels(labels, np.ones((3, 5), bool)).tolist() == expected


def test_stored_run_without_weights_is_retrained(tmp_path):
    (stored,) = sweep(CONFIG, runs_dir=Store(tmp_path, keep_weights=False))
    (retrained,) = make_parameters(tmp_path).load_with_weights([CONFIG])
    assert retrained.has_weights and not stored.has_weights


@pytest.mark.parametrize("tactic", battles.TACTICS)
def test_figure_counts_every_policy_but_plays_one_with_weights(tmp_path, tactic):
    sweep([CONFIG, Config.create(CONFIG, epochs=1)], 2, runs_dir=tmp_path)
    best = BattleReplays(make_parameters(tmp_path), tactic).selected.run
    measure_run(best, battles.BATTLE_SUMMARY, save=True)
    best.weights.unlink()

    replays = BattleReplays(make_parameters(tmp_path), tactic)
    assert replays.selected.run.config.seed == 1 - best.config.seed and list(replays.stages) == [1, 4]
    assert "of our 20 episodes" in replays.render_caption().data and not (tmp_path / "retrained").exists()
    assert BattleReplays(make_parameters(tmp_path, seeds=2), tactic).selected.run.config == best.config


@pytest.mark.parametrize("tactic", battles.TACTICS)
def test_measurement_from_another_processor_is_not_used_with_a_retrained_policy(tmp_path, tactic):
    expected = BattleReplays(make_parameters(tmp_path / "local", seeds=2), tactic)
    # The stored seeds have other scores than training gives here, no weights, and summaries that outrank any episode.
    store = Store(tmp_path)
    summary = {key: np.full(10, 0.5) for key in expected.selected.summary} | {"score": np.arange(100.0, 110)}
    summary |= (
        {"split": np.linspace(0.6, 0.7, 10)} if tactic == "split" else {"split": np.zeros(10), "advance": np.zeros(10)}
    )
    for config in (CONFIG, Config.create(CONFIG, seed=1)):
        run = dataclasses.replace(train(config, progress=False), scores=np.full(4, 99.0))
        files.write_arrays(store.path(config), run.to_arrays({}))
        assert measure_run(
            store.get(config),
            battles.BATTLE_SUMMARY._replace(compute=lambda _: summary, needs_weights=False),
            save=True,
        )

    actual = BattleReplays(make_parameters(tmp_path, seeds=2), tactic)
    assert actual.render_caption().data == expected.render_caption().data
    assert actual.render_table().data == expected.render_table().data
    assert actual.plot_episode().render_html() == expected.plot_episode().render_html()


def test_earlier_stage_of_another_run_is_omitted(tmp_path):
    store = Store(tmp_path)
    _, shorter = sweep([CONFIG, Config.create(CONFIG, epochs=1)], runs_dir=store)
    other_run = dataclasses.replace(shorter, scores=shorter.scores + 1)
    files.write_arrays(store.path(shorter.config), other_run.to_arrays(shorter.read_weights()))
    replays = BattleReplays(make_parameters(tmp_path), "defend")
    assert list(replays.stages) == [4] and "are omitted" in replays.render_caption().data
