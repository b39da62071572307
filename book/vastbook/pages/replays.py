"""Figures 2, 6, 7 and 10: episodes of trained policies."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from IPython.display import HTML

from vastbook.experiments import battles
from vastbook.experiments.measurements import measure_seeds
from vastbook.experiments.recording import record_episodes
from vastbook.pages import output
from vastbook.pages.parameters import Parameters
from vastlib.config import Config
from vastlib.plots.episode import Episode
from vastlib.plots.player import STRATEGY_LABELS, plot_episodes, plot_subteams
from vastlib.plots.view import View
from vastlib.storage.files import Arrays
from vastlib.storage.run import Run
from vastlib.sweeps.paper import VAST_QUARTER, Instance

GRID_DOMAINS = ("warehouse", "battle")
EARLIER_STAGE_FRACTIONS = (1 / 20, 1 / 4)  # of a run's epochs


def plot_trained_episodes(
    parameters: Parameters, defaults: Sequence[Instance], allowed_domains: Sequence[str] = GRID_DOMAINS
) -> list[View]:
    """Return, with a figure per domain, the first episode of VAST(¼)'s seed 0 on each selected instance."""
    instances = parameters.select_instances(defaults, allowed_domains)
    settings = parameters.settings | {"variant": parameters.variants[-1]}
    runs = parameters.load_with_weights([VAST_QUARTER.build_config(instance, **settings) for instance in instances])
    episodes_by_domain: dict[str, dict[str, Episode]] = {}
    for instance, run in zip(instances, runs):
        (episode,) = record_episodes(run, episode_count=1)
        episodes_by_domain.setdefault(instance.domain, {})[f"{instance}, score {episode.score:.0f}"] = episode
    return list(map(plot_episodes, episodes_by_domain.values()))


def _build_earlier_configs(config: Config) -> list[Config]:
    epoch_counts = dict.fromkeys(max(1, round(fraction * config.epochs)) for fraction in EARLIER_STAGE_FRACTIONS)
    return [Config.create(config, epochs=epochs) for epochs in epoch_counts if epochs < config.epochs]


@dataclass(eq=False)
class EvaluatedRun:
    """A run with the `summary` of its ten battles, and those `episodes` if they were recorded in this process."""

    run: Run
    summary: Arrays
    episodes: list[Episode] | None = None

    def record_battles(self, run: Run) -> None:
        """Replace all three fields with those of `run`, which has weights."""
        self.run, self.episodes = run, battles.record_battles(run)
        self.summary = battles.summarize_battles(self.episodes)


class BattleReplays:
    """Ten episodes of each VAST(¼) policy in Battle, and the one that best shows `tactic`: "defend" or "split".

    By default the policies are those that are measured or have their weights. With `seeds`, missing ones are trained.
    """

    def __init__(self, parameters: Parameters, tactic: str) -> None:
        self.parameters, self.tactic = parameters, tactic
        self.instance, *others = parameters.select_instances([Instance("battle", 80)], ["battle"])
        if others:
            raise ValueError(f"This page shows one instance, so n must be one number; got {parameters.agent_counts}.")
        self.evaluated = [entry for variant in parameters.variants for entry in self._evaluate_seeds(variant)]
        # Git holds few weights. Without `seeds`, a stored measurement alone must not make the page train.
        playable = [] if parameters.seed_count else list(filter(self._has_all_weights, self.evaluated))
        candidates = playable or self.evaluated
        # A stored summary only nominates a policy: on another processor, its replay or retraining differs. So the
        # nominee is recorded and summarized again, until the best episode is one that was recorded here.
        while True:
            self.selected, self.episode_index = self._select_episode(candidates)
            if self.selected.episodes:
                break
            run = self.selected.run
            self.selected.record_battles(run if run.has_weights else parameters.load_with_weights([run.config])[0])
        self.stages, self.omitted_stage_count = self._record_earlier_stages()
        self.stages[self.selected.run.config.epochs] = self.selected.episodes[self.episode_index]

    def _evaluate_seeds(self, variant: str) -> list[EvaluatedRun]:
        parameters = self.parameters
        config = VAST_QUARTER.build_config(self.instance, variant=variant, **parameters.settings)
        runs = [] if parameters.fresh else parameters.store.seeds(config)[: parameters.seed_count]
        evaluated = list(map(EvaluatedRun, runs, measure_seeds(runs, battles.BATTLE_SUMMARY)))
        missing_seeds = range(len(evaluated), parameters.seed_count or len(evaluated) or 1)
        for run in parameters.load_with_weights([Config.create(config, seed=seed) for seed in missing_seeds]):
            evaluated.append(EvaluatedRun(run, {}))
            evaluated[-1].record_battles(run)
        return evaluated

    def _has_all_weights(self, entry: EvaluatedRun) -> bool:
        runs = [entry.run, *map(self.parameters.store.get, _build_earlier_configs(entry.run.config))]
        return all(run and run.has_weights for run in runs)

    def _select_episode(self, candidates: Sequence[EvaluatedRun]) -> tuple[EvaluatedRun, int]:
        """Return the most evenly split episode, or the best-scoring defending one, or else the most compact one."""

        def rank_episode(choice: tuple[EvaluatedRun, int]) -> tuple[float, ...]:
            summary, index = choice[0].summary, choice[1]
            if self.tactic == "split":
                return (summary["split"][index],)
            defends = battles.match_tactic(summary, "defend")[index]
            return defends, summary["score"][index] if defends else -summary["spread"][index]

        choices = [(entry, index) for entry in candidates for index in range(len(entry.summary["score"]))]
        return max(choices, key=rank_episode)

    def _record_earlier_stages(self) -> tuple[dict[int, Episode], int]:
        """Return the episode of the same index by the run's epochs so far, and how many stages are another run's."""
        run = self.selected.run
        shorter_runs = self.parameters.load_with_weights(_build_earlier_configs(run.config))
        stages = {
            shorter.config.epochs: battles.record_battles(shorter)[self.episode_index]
            for shorter in shorter_runs
            if np.array_equal(shorter.scores, run.scores[: shorter.config.epochs])
        }
        return stages, len(shorter_runs) - len(stages)

    def plot_episode(self) -> View:
        """Return the player of the selected episode, with the same run's earlier policies as further stages."""
        stages = {f"{epochs:,} epochs": episode for epochs, episode in self.stages.items()}
        key_steps = {label: battles.find_key_steps(episode) for label, episode in stages.items()}
        return plot_subteams(stages, {"Left": "metagrad", "Right": "spatial"}, key_steps)

    def render_caption(self) -> HTML:
        """Return the caption: how common the tactic is, and the statistics of the selected episode."""
        config, tactic, index = self.selected.run.config, self.tactic, self.episode_index
        statistics = {key: values[index] for key, values in self.selected.summary.items()}
        matches = np.array([battles.match_tactic(entry.summary, tactic) for entry in self.evaluated])
        is_match = battles.match_tactic(self.selected.summary, tactic)[index]
        sentences = [
            f"In {self.instance}, the army {tactic}s in {matches.sum()} of our {matches.size} episodes.",
            f"Policies that mostly {tactic}: {(matches.mean(axis=1) > 0.5).sum()} of {len(matches)}.",
            "This is" if is_match else "This is the nearest to it that we can replay:",
            f"episode {index} of seed {config.seed} under the variant {config.variant}, with a score of "
            f"{output.format_number(statistics['score'], digits=0)}.",
            f"At its middle step the army's spread is {statistics['spread']:.2f} of that at the start, and the lesser "
            f"of its near and far parts is {statistics['split']:.0%} of the living.",
            f"MetaGrad fills {statistics['in_use']:.1f} of {config.k} sub-teams on average.",
        ]
        if self.omitted_stage_count:
            sentences.append(
                "Earlier stages that were trained on another processor are another run's, and are omitted."
            )
        return output.render_text(*sentences)

    def render_table(self) -> HTML:
        """Return a table of every policy's tactics and sub-teams."""
        rows = []
        for entry in self.evaluated:
            config, summary = entry.run.config, entry.summary
            row = {"Variant": config.variant, "Seed": config.seed, "Score": output.format_number(entry.run.final_score)}
            row |= {tactic.title(): battles.match_tactic(summary, tactic).sum() for tactic in battles.TACTICS}
            row["MetaGrad's sub-teams"] = output.format_number(summary["in_use"].mean())
            for strategy in ("metagrad", "spatial"):
                row[f"Explained, {STRATEGY_LABELS[strategy]}"] = f"{summary[strategy].mean():.0%}"
            rows.append(row)
        return output.render_table(rows)
