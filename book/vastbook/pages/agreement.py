"""The agreement of our `released` curves with the published ones."""

from IPython.display import HTML
from markupsafe import Markup

from vastbook.experiments.agreement import (
    GAP_THRESHOLD,
    TRAINING_FRACTIONS,
    CurveComparison,
    compare_all_curves,
    compare_curve,
)
from vastbook.experiments.evidence import MIN_SEEDS, Evidence
from vastbook.experiments.padding import PADDED_INSTANCE, PADDED_METHODS, build_padded_config
from vastbook.pages import output
from vastbook.pages.parameters import Parameters


def _render_curve_table(curves: list[CurveComparison]) -> HTML:
    rows = []
    for curve in curves:
        row = {"Curve": output.join_lines(str(curve.instance), str(curve.method)), "Seeds": curve.seed_count}
        for title, point in zip(TRAINING_FRACTIONS, curve.points):
            cell = output.join_lines(output.format_number(*point.estimate), output.format_number(*point.published))
            differs = curve.agrees is not None and not point.agrees
            row[title] = Markup('<b class="vast-fails">{}</b>').format(cell) if differs else cell
        rows.append(row | {"Gap": output.format_number(curve.gap)})
    return output.render_table(rows)


class Agreement:
    """The comparison of each published curve with its stored runs."""

    def __init__(self, parameters: Parameters) -> None:
        self.store, self.curves = parameters.store, compare_all_curves(Evidence(parameters.store, "released"))
        self.decided_curves = [curve for curve in self.curves if curve.agrees is not None]

    def render_summary(self) -> HTML:
        """Return the counts of the curves and points that agree, and the large gaps."""
        decided = self.decided_curves
        points = [point.agrees for curve in decided for point in curve.points]
        undecided_count = len(self.curves) - len(decided)
        large_gaps = [f"{curve.method} in {curve.instance}" for curve in decided if abs(curve.gap) > GAP_THRESHOLD]
        return output.render_text(
            f"The paper's PDF holds {len(self.curves)} curves"
            + (f", and for {undecided_count} we lack seeds." if undecided_count else "."),
            f"{sum(bool(curve.agrees) for curve in decided)} of {len(decided)} agree at all three points,",
            f"and {sum(points)} of the {len(points)} points agree.",
            f"Gaps of over {GAP_THRESHOLD:g} standard errors: {', '.join(large_gaps) or 'none'}.",
        )

    def render_tables(self) -> HTML:
        """Return the tables of the curves that differ, that agree, and that lack seeds."""
        titles = {False: "Curves that differ", True: "Curves that agree", None: "With too few seeds"}
        tables = {
            title: _render_curve_table(curves)
            for agrees, title in titles.items()
            if (curves := [curve for curve in self.curves if curve.agrees is agrees])
        }
        return output.render_collapsible(tables, [titles[False]])

    def render_padding_effect(self) -> HTML:
        """Return a table of the padded score minus the plain one at each point, and the gap that remains."""
        rows = []
        for plain in self.decided_curves:
            if plain.instance == PADDED_INSTANCE and plain.method in PADDED_METHODS:
                padded = compare_curve(
                    plain.instance, plain.method, self.store.seeds(build_padded_config(plain.method))
                )
                if padded.seed_count >= MIN_SEEDS:
                    changes = (output.format_lead(a.scores, b.scores) for a, b in zip(padded.points, plain.points))
                    rows.append((str(plain.method), padded.seed_count, *changes, output.format_number(padded.gap)))
        return output.render_table(rows, ["Curve", "Seeds", *TRAINING_FRACTIONS, "Gap"])
