import pandas as pd
import pytest

from vastbook import Parameters
from vastbook.experiments import benchmark_report
from vastbook.pages import tables
from vastlib import Store


def test_scaling_factors_are_per_step():
    costs = {"n": [8, 80], "steps": [10, 20], "agent_steps": [50, 1200], "ms": [1, 18], "added_mb": [4, 40]}
    rows = pd.DataFrame({"part": "scaling", "domain": "battle", "method": "IL"} | costs, index=[7, 8])
    expected = [["Battle[8]", "Battle[80]", "12.0", "9.0", "5.0"]]
    assert benchmark_report.format_scaling_factors(rows).to_numpy().tolist() == expected


def test_new_rows_replace_only_those_of_their_part_and_processor(tmp_path):
    store = Store(tmp_path)
    for ms, (part, cpu) in enumerate([("authors", "A"), ("authors", "B"), ("scaling", "A"), ("authors", "A")]):
        benchmark_report.save_rows(store, pd.DataFrame({"part": [part], "cpu": cpu, "ms": ms}))
    assert [rows.ms.tolist() for rows in benchmark_report.load_rows_per_machine(store, "authors")] == [[3], [1]]
    assert benchmark_report.load_latest_rows(store, "scaling").ms.tolist() == [2]
    assert benchmark_report.load_latest_rows(store, "gpu").empty


@pytest.mark.slow
def test_table_1_measures_the_strategies_if_none_are_stored(tmp_path):
    costs = tables.load_strategy_costs(Parameters({"runs_dir": tmp_path}))
    assert set(costs.strategy) == {"Random", "Fixed", "Spatial", "MetaGrad"} and (costs.ns_per_agent_step > 0).all()
