"""The front page's results, as sentences that the README repeats. A result whose runs are not stored is omitted."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vastbook.experiments.claims import BATTLE_80, VAST_METHODS, WAREHOUSE_16
from vastbook.experiments.metrics import compute_metric_per_run
from vastbook.experiments.published import compute_published_score
from vastbook.pages import output
from vastbook.pages.parameters import Parameters
from vastlib.analysis.comparison import select_best_method
from vastlib.sweeps.paper import BASELINES, IL, MAIN_METHODS, QTRAN, VAST_QUARTER, Instance, Method

Scores = Mapping[Method, Any]  # each method's final scores, one per seed
DECISIVE_SWITCHES = {  # switch: (its description, the flat method that it is measured against)
    "first_step": ("the first step fixed", QTRAN),
    "qtran_target": ("QTRAN's target as in the text", QTRAN),
    "qtran_penalties": ("QTRAN's penalties as in the text", QTRAN),
    "il_critic": ("IL's critic as in the text", IL),
}


def _load_scores(parameters: Parameters, instance: Instance, methods: Any = MAIN_METHODS, **settings: str) -> Scores:
    """Return the stored scores of `methods`, or nothing unless all of them have some."""
    configs = {method: method.build_config(instance, **settings, **parameters.settings) for method in methods}
    scores = {method: compute_metric_per_run(parameters.store.seeds(config)) for method, config in configs.items()}
    return scores if all(map(len, scores.values())) else {}


def _get_published_scores(instance: Instance) -> Scores:
    return {method: np.array([compute_published_score(instance, method)]) for method in MAIN_METHODS}


def _format_seed_counts(scores: Scores) -> str:
    return output.format_count_range(list(map(len, scores.values())), "seed")


def describe_warehouse_scores(parameters: Parameters) -> list[str]:
    """Return the final scores in Warehouse[16]: as published, and under each variant."""

    def format_scores(scores: Scores) -> str:
        best = select_best_method({method: scores[method] for method in BASELINES})
        quarter, half, flat = (output.format_mean(scores[method]) for method in (*VAST_METHODS, best))
        return f"VAST(¼) {quarter}, VAST(½) {half}, and the best flat method, {best}, {flat}"

    sentences = [f"Orders completed, as published: {format_scores(_get_published_scores(WAREHOUSE_16))}."]
    for variant, rules in {"released": "the authors' code", "paper": "the paper's text"}.items():
        if scores := _load_scores(parameters, WAREHOUSE_16, variant=variant):
            sentences.append(f"With the rules of {rules}: {format_scores(scores)} ({_format_seed_counts(scores)}).")
    return sentences


def describe_switch_effects(parameters: Parameters) -> list[str]:
    """Return VAST(¼)'s lead in Warehouse[16] without and with each of `DECISIVE_SWITCHES`, on the same seeds."""
    sentences = []
    for switch, (description, baseline) in DECISIVE_SWITCHES.items():
        methods = (VAST_QUARTER, baseline)
        before = _load_scores(parameters, WAREHOUSE_16, methods, variant="released")
        after = _load_scores(parameters, WAREHOUSE_16, methods, variant="released", **{switch: "paper"})
        if before and after:
            seed_count = min(map(len, [*before.values(), *after.values()]))
            leads = [output.format_lead(*(scores[m][:seed_count] for m in methods)) for scores in (before, after)]
            sentences.append(
                f"With only {description}, VAST(¼)'s lead over {baseline} goes from {leads[0]} to {leads[1]} "
                f"({output.format_count_range([seed_count], 'seed')})."
            )
    return sentences


def describe_battle_leads(parameters: Parameters) -> list[str]:
    """Return the VASTs' leads in Battle[80]: as published, under `released`, and with only its first step fixed."""

    def format_leads(scores: Scores) -> str:
        baselines = [scores[method] for method in BASELINES]
        return " and ".join(f"{method} {output.format_lead(scores[method], *baselines)}" for method in VAST_METHODS)

    sentences = [f"The lead over the best flat method, as published: {format_leads(_get_published_scores(BATTLE_80))}."]
    for first_step, rules in {
        "released": "the rules of the authors' code",
        "paper": "only the first step fixed",
    }.items():
        if scores := _load_scores(parameters, BATTLE_80, variant="released", first_step=first_step):
            sentences.append(f"With {rules}: {format_leads(scores)} ({_format_seed_counts(scores)}).")
    return sentences
