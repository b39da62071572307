"""The claims as the stored runs decide them, and the campaign's progress."""

from IPython.display import HTML
from markupsafe import Markup

from vastbook.experiments import campaign
from vastbook.experiments.claims import CLAIMS
from vastbook.experiments.evidence import (
    FAILS,
    HOLDS,
    MIN_SEEDS,
    UNDECIDED,
    EffectTest,
    Evidence,
    decide_claim,
    find_weakest_test,
)
from vastbook.pages import output
from vastbook.pages.parameters import Parameters

VARIANT_DESCRIPTIONS = {"released": "the rules of the authors' code", "paper": "the rules of the paper's text"}
CLAIM_PAGES = dict(enumerate(["fig3"] * 2 + ["fig8"] * 5 + ["fig5", "fig9", "fig6", "fig10"], start=1))
CLAIM_PAGES |= {12: "method", 13: "table3", 14: "table2", 15: "fig4"}


def _format_range(test: EffectTest) -> str:
    return output.use_minus_sign(f"({test.low:.3g}, {test.high:.3g})").replace("inf", "∞")


def _format_effect(test: EffectTest) -> str:
    digits = 2 if abs(test.estimate.value) < 1.5 else 1  # fractions and ratios need a second decimal
    return output.format_number(*test.estimate, digits=digits)


def _format_verdict_cell(tests: list[EffectTest]) -> Markup:
    """Return the verdict, its weakest test, and how many tests lack seeds."""
    notes, outcome = [], decide_claim(tests)
    if weakest := find_weakest_test(tests):
        notes.append(f"{weakest.description}: {_format_effect(weakest)}; the claim needs {_format_range(weakest)}.")
    if outcome == UNDECIDED and (missing_count := sum(test.seed_count < MIN_SEEDS for test in tests)):
        notes.append(f"{missing_count} of {len(tests)} tests lack seeds." if weakest else "Too few seeds.")
    return Markup('<b class="vast-{0}">{0}</b><br><small>{1}</small>').format(outcome, " ".join(notes))


class Verdicts:
    """Each claim's tests on the stored runs, by claim number and variant."""

    def __init__(self, parameters: Parameters) -> None:
        evidence = {
            variant: Evidence(parameters.store, variant, **parameters.settings) for variant in parameters.variants
        }
        self.tests = {
            number: {variant: check_claim(evidence[variant]) for variant in evidence}
            for number, check_claim in CLAIMS.items()
        }

    def describe_outcome_counts(self) -> str:
        """Return a sentence per variant on how many claims hold, fail and are undecided. The README repeats them."""
        sentences = []
        for variant in self.tests[1]:
            outcomes = [decide_claim(by_variant[variant]) for by_variant in self.tests.values()]
            holding, failing, undecided = map(outcomes.count, (HOLDS, FAILS, UNDECIDED))
            sentences.append(
                f"Under {VARIANT_DESCRIPTIONS[variant]}, {holding} of the {len(CLAIMS)} claims "
                f"hold{'s' * (holding == 1)}, {failing} fail{'s' * (failing == 1)}, "
                f"and {undecided} {'is' if undecided == 1 else 'are'} undecided."
            )
        return " ".join(sentences)

    def render_table(self) -> HTML:
        """Return a table of each claim's verdict under each variant."""
        rows = []
        for number, by_variant in self.tests.items():
            page = CLAIM_PAGES[number]
            title = page.replace("fig", "Figure ").replace("table", "Table ").replace("method", "The method")
            row = {"": number, "Claim": Markup("{} {}").format(CLAIMS[number].__doc__, output.format_link(page, title))}
            rows.append(row | {variant: _format_verdict_cell(tests) for variant, tests in by_variant.items()})
        return output.render_table(rows)

    def render_all_tests(self, expanded_claim: int) -> HTML:
        """Return a table of each claim's tests, collapsed except for the claim with the number `expanded_claim`."""
        tables = {}
        for number, by_variant in self.tests.items():
            rows = []
            for tests in zip(*by_variant.values()):
                row = {"Effect": tests[0].description, "Must lie in": _format_range(tests[0])}
                for variant, test in zip(by_variant, tests):
                    outcome = test.decide_outcome(len(by_variant[variant]))
                    row[variant] = f"{_format_effect(test)} ({test.seed_count}): {outcome}"
                rows.append(row)
            tables[f"Claim {number}"] = output.render_table(rows)
        return output.render_collapsible(tables, [f"Claim {expanded_claim}"])


def describe_campaign_cost(parameters: Parameters) -> str:
    """Return two sentences on the campaign's stored runs and CPU hours. The README repeats them."""
    store = parameters.store
    plan = campaign.merge_stages(store, campaign.build_stages(**parameters.settings).values())
    stored_count, planned_count = campaign.count_progress(store, plan)
    return (
        f"The store holds {stored_count:,} of the campaign's {planned_count:,} runs, which took "
        f"{campaign.sum_cpu_hours(store, plan):.1f} CPU hours. "
        "The paper's experiments, with 30 seeds of one variant, took 40,000."
    )


def render_campaign_stages(parameters: Parameters) -> HTML:
    """Return a table of the campaign's stages, and how many of their runs are stored."""
    rows, store = [], parameters.store
    for name, stage in campaign.build_stages(**parameters.settings).items():
        stored_count, planned_count = campaign.count_progress(store, campaign.merge_stages(store, [stage]))
        rows.append((name, stage.description, stage.seed_count, f"{stored_count} of {planned_count}"))
    return output.render_table(rows, ["Stage", "Runs", "Seeds", "Stored"])
