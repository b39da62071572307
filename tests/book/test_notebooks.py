"""The notebooks with other parameters than their defaults, which `test_book.py` runs."""

import os
import pty
import re
import subprocess
from contextlib import suppress

import nbformat
import pytest
from book_helpers import ROOT, execute_cells, read_cells
from papermill.cli import _resolve_type as convert_like_papermill

from vastbook import Parameters
from vastbook.pages.comparison import CurveFigure
from vastbook.pages.external_environments import EnvironmentComparison
from vastbook.pages.output import BUILD_VARIABLE
from vastlib.sweeps.paper import INSTANCES, Instance

NOTEBOOKS = sorted(path.stem for path in (ROOT / "book").glob("*.ipynb") if not path.name.startswith("out"))
PLOTLY_MIME_TYPE = "application/vnd.plotly.v1+json"


def run_in_terminal(command, cwd=ROOT / "book"):
    """Return the exit status of a shell command, and what it wrote to its pseudo-terminal."""
    primary, secondary = pty.openpty()
    process = subprocess.Popen(command, shell=True, cwd=cwd, stdin=secondary, stdout=secondary, stderr=secondary)
    os.close(secondary)
    output = b""
    with suppress(OSError):
        while chunk := os.read(primary, 4096):
            output += chunk
    os.close(primary)
    return process.wait(), output.decode()


def read_documented_parameters(name):
    text = "\n".join("".join(cell["source"]) for cell in read_cells(name))
    options = " ".join(re.findall(rf"papermill {name}.ipynb out.ipynb (.*)", text))
    return {key: convert_like_papermill(value) for key, value in re.findall(r"-p (\w+) (\S+)", options)}


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_notebook_declares_its_documented_parameters(name):
    cells, declared = read_cells(name), {}
    assert not any(cell.get("outputs") for cell in cells), "commit notebooks without outputs"
    (source,) = (cell["source"] for cell in cells if "parameters" in cell["metadata"].get("tags", []))
    exec("".join(source), {}, declared)
    documented = read_documented_parameters(name)
    assert documented.keys() <= declared.keys()
    assert Parameters(declared | documented).settings["device"] == "cpu"
    assert ("device" in declared) == ("workers" in declared or name == "quickstart")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fig5", "fig7", "table2", "table3", "differences", "control", "ppo", "assignment"])
def test_documented_parameters_train_into_an_empty_store(name, tmp_path):
    small = {"epochs": 2, "seeds": 1, "variant": "paper", "runs_dir": tmp_path}
    execute_cells(name, **read_documented_parameters(name) | small)
    assert list(tmp_path.rglob("*_s0_*_e2_r1.npz"))


@pytest.mark.slow
def test_external_environment_trains_into_an_empty_store(tmp_path):
    environments = {"MAgent2 battle": execute_cells("environments")["environments"]["MAgent2 battle"]}
    comparison = EnvironmentComparison(environments, Parameters({"epochs": 1, "seeds": 1, "runs_dir": tmp_path}))
    assert [curve.method for curve in comparison.curves] == ["VAST(½)", "QMIX", "QTRAN", "IL", "Random policy"]
    assert len(list(tmp_path.glob("measured/magent2*.random_policy.npz"))) == 1


@pytest.mark.parametrize("name", sorted(set(NOTEBOOKS) - {"claims", "explorer", "fig1", "method", "table1"}))
def test_device_reaches_training(name, tmp_path, monkeypatch):
    def raise_devices(configs, *, device=None, **options):
        raise InterruptedError({device} if device else {config.device for config in configs})

    monkeypatch.setattr("vastbook.pages.parameters.sweep", raise_devices)
    monkeypatch.setattr("vastlib.train", raise_devices)
    with pytest.raises(InterruptedError, match=r"^\{'cuda'\}$"):
        execute_cells(name, device="cuda", seeds=1, runs_dir=tmp_path)


@pytest.mark.slow
def test_papermill_trains_missing_runs_and_reports_progress(tmp_path):
    CurveFigure(8, Parameters({"n": 16, "epochs": 2, "variant": "released", "seeds": 1, "runs_dir": tmp_path}))
    options = f"-p n 16 -p epochs 2 -p variant Released -p seeds 2 -p workers 1 -p runs_dir {tmp_path}"
    status, output = run_in_terminal(f"papermill book/fig8.ipynb {options} > {tmp_path}/out.ipynb", cwd=ROOT)
    assert status == 0 and "5/5 runs" in output and "Loaded 5 runs and trained 5" in output, output
    outputs = [item for cell in nbformat.read(tmp_path / "out.ipynb", 4).cells for item in cell.get("outputs", [])]
    (traces,) = (item.data[PLOTLY_MIME_TYPE]["data"] for item in outputs if PLOTLY_MIME_TYPE in item.get("data", {}))
    assert [trace["name"] for trace in traces if trace["showlegend"]] == ["VAST(¼)", "VAST(½)", "QMIX", "QTRAN", "IL"]
    assert sum(trace.get("fill") == "toself" for trace in traces) == 5
    assert sum(trace["line"].get("dash") == "dash" for trace in traces) == 5


@pytest.mark.slow
def test_misspelt_parameter_stops_papermill(tmp_path):
    command = f"papermill fig8.ipynb {tmp_path}/out.ipynb -p seed 2 -p runs_dir {tmp_path}/runs"
    status, output = run_in_terminal(command)
    assert status != 0 and "Unknown parameter 'seed'. Did you mean 'seeds'?" in output
    assert not (tmp_path / "runs").exists()


def test_instance_outside_the_paper_has_no_published_curve(tmp_path):
    values = {"domain": "GaussianSqueeze", "n": 12, "epochs": 1, "seeds": 1, "variant": "paper", "runs_dir": tmp_path}
    curves = execute_cells("fig8", **values)["figure"].curves
    assert [(curve.panel, curve.published) for curve in curves] == [("GaussianSqueeze[12]", None)] * 5


def test_n_names_an_instance_or_needs_its_domain():
    assert Parameters({}).select_instances(INSTANCES) == INSTANCES
    assert Parameters({"n": "4, 800"}).select_instances([]) == [Instance("warehouse", 4), Instance("squeeze", 800)]
    assert Parameters({"domain": "Battle"}).select_instances(INSTANCES) == INSTANCES[3:6]
    with pytest.raises(ValueError, match="-p domain battle -p n 160"):
        Parameters({"n": 160}).select_instances(INSTANCES)
    with pytest.raises(ValueError, match="n='1,600' is ambiguous"):
        Parameters({"domain": "squeeze", "n": convert_like_papermill("1,600")})


@pytest.mark.parametrize("text", ["2027_01_09", "007", "1e3", "1.10", "True"])
def test_runs_dir_is_refused_once_papermill_has_converted_it(text):
    with pytest.raises(TypeError, match=r"-p runs_dir \./NAME"):
        Parameters({"runs_dir": convert_like_papermill(text)})
    assert Parameters({"runs_dir": convert_like_papermill(f"./{text}")}).store.directory.name == text


def test_building_the_book_never_starts_long_training(tmp_path, monkeypatch):
    monkeypatch.setenv(BUILD_VARIABLE, "1")
    with pytest.raises(RuntimeError, match="Run its notebook with papermill first"):
        CurveFigure(8, Parameters({"runs_dir": tmp_path, "n": 16}))
