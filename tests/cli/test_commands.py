"""End-to-end tests of the ``stanirt`` command."""

import io
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import stanirt as si
from stanirt.cli import main
from stanirt.kernels.templates import PROGRAMS
from stanirt.spec.formatting import format_spec
from tests.simulated import simulate_rasch, simulate_students, to_long

pytestmark = pytest.mark.usefixtures("programs")
TREE = si.Tree.midpoint([1, 2, 3, 4, 5])
PERSON_IDS = ["=1+1", *(f"{number:03}" for number in range(39))]
TABLE = simulate_rasch(TREE, 40, 4, shift=[-1, 0, 0]).set_axis(PERSON_IDS)
COMMON_OPTIONS = "--categories 1,2,3,4,5 --person id --seed 1"
RESULT_FILES = {"fit.nc", "calibration.nc", "summary.csv", "persons.csv", "report.html"}


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Provide a function that returns a command's exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    TABLE.rename_axis("id").to_csv("wide.csv", sep=";")
    return lambda command: (main(shlex.split(command)), *capsys.readouterr())


def list_outputs():
    return {str(path.relative_to("out")) for path in Path("out").rglob("*")}


def test_fit_and_score_match_python_api(run_command):
    command = f"fit wide.csv --tree midpoint {COMMON_OPTIONS} --out out"
    status, stdout, stderr = run_command(command)
    assert status == 0, stderr
    assert stdout.strip() == "out/report.html"
    assert "fitting midpoint" in stderr
    assert list_outputs() == RESULT_FILES
    persons = pd.read_csv("out/persons.csv", dtype={"person": str})
    fit = si.IRTree(TABLE, TREE).fit(seed=1)
    assert persons["person"].unique()[:3].tolist() == ["'=1+1", "000", "001"]
    assert persons["mean"].to_numpy() == pytest.approx(fit.persons()["mean"], abs=1e-6)

    original_bytes = Path("out/fit.nc").read_bytes()
    status, _, stderr = run_command(command)
    assert status == 1
    assert "--overwrite" in stderr
    assert run_command(f"{command} --overwrite --timeout 0.01")[0] == 1
    assert Path("out/fit.nc").read_bytes() == original_bytes
    assert list_outputs() == RESULT_FILES

    status, stdout, _ = run_command("score out/calibration.nc wide.csv")
    assert status == 0
    scores = pd.read_csv(io.StringIO(stdout))
    assert scores["mean"].to_numpy() == pytest.approx(fit.score(TABLE)["mean"], abs=1e-6)
    assert "is an input" in run_command("score out/fit.nc wide.csv --out wide.csv --overwrite")[2]


def test_comparison_and_overwrite_with_other_model(run_command):
    table = TABLE.copy()
    table.loc["000"] = table.loc["000"].replace(3, -9)
    table.iloc[1, 0] = -9
    to_long(table).to_csv("long.csv")
    status, _, stderr = run_command(
        f"fit long.csv --tree linear,graded --tree midpoint {COMMON_OPTIONS} --item question "
        "--response answer --missing=-9 --items q1..q3 --reverse Q2 --draws 100 --out out"
    )
    assert status == 0, stderr
    assert set(pd.read_csv("out/comparison.csv")["model"]) == {"linear", "graded", "midpoint"}
    assert "3 items" in repr(si.load("out/graded/fit.nc"))

    user_files = {"notes.txt", "graded/notes.txt", "backup/fit.nc"}
    Path("out/backup").mkdir()
    for name in user_files:
        Path("out", name).write_text("not written by stanirt")
    Path("custom.csv").write_text("response,up,end\n1,0,1\n2,0,0\n3,1,0\n4,1,1\n")
    TABLE.clip(upper=4).to_csv("four.csv")
    status, _, stderr = run_command(
        "fit four.csv --mapping custom.csv --formula 'node + (1 | person)' --draws 100 --out out "
        "--overwrite"
    )
    assert status == 0, stderr
    assert list(si.load("out/fit.nc").node_effects().index) == ["up", "end"]
    assert list_outputs() == RESULT_FILES | user_files | {"graded", "backup"}


def test_ability_and_score_match_python_api(run_command):
    Path("test.csv").write_text("Name,Right\n007,1\nNA,0\nc,10\nd,04\n")
    assert run_command("ability test.csv --person name --trials 10 --seed 1 --out out")[0] == 0
    persons = pd.read_csv("out/persons.csv", keep_default_na=False)
    assert persons["student"].tolist() == ["007", "NA", "c", "d"]
    expected = si.StudentAbility([1, 0, 10, 4], 10).fit(seed=1).ability()
    assert persons["mean"].to_numpy() == pytest.approx(expected["mean"], abs=1e-6)
    command = "score out/calibration.nc test.csv --person name --trials 12 --out new.csv"
    assert run_command(command)[0] == 0
    assert pd.read_csv("new.csv")["trials"].tolist() == [12] * 4


def test_ability_and_score_use_the_formula_columns(run_command):
    students = simulate_students().rename_axis("name")
    students["sex"] = students["female"].map({0: "m", 1: "f"})
    students[["sex", "income", "school", "score"]].rename(columns={"score": "right"}).to_csv(
        "test.csv"
    )
    formula = "sex+income+(1|school)"
    options = "test.csv --person name --trials 12"
    assert run_command(f"ability {options} --formula {formula} --seed 1 --out out")[0] == 0
    fit = si.load("out/fit.nc")
    model = si.StudentAbility(students["score"], 12, data=students, formula=formula)
    assert fit.summary().index.tolist()[:3] == ["b[Intercept]", "b[sex[m]]", "b[income]"]
    assert repr(model) == format_spec(fit.spec)

    assert run_command(f"score out/calibration.nc {options} --out new.csv")[0] == 0
    expected = fit.score(students["score"], trials=12, covariates=students)
    assert pd.read_csv("new.csv")["mean"].to_numpy() == pytest.approx(expected["mean"], abs=1e-6)


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("fit wide.csv --tree linear --categories 1,2,3,4 --person id", "--missing 5"),
        ("fit wide.csv --tree linear --person id", "--categories"),
        ("fit wide.csv --tree linear --categories 1,2,3,4,5", "--items Q1..Q4"),
        ("fit wide.csv --tree oak --categories 1,2", '"midpoint"'),
        ("fit wide.csv --tree linear --categories 1,2 --person nobody", '"nobody"'),
        ("fit absent.csv --tree linear --categories 1,2", "absent.csv"),
        ("ability wide.csv --trials 5", "--score"),
        ("score wide.csv wide.csv", "not a saved fit"),
    ],
)
def test_invalid_input_gives_one_line_error(command, phrase, run_command):
    status, stdout, stderr = run_command(f"{command} --out out")
    assert status == 1
    assert stdout == ""
    assert stderr.count("\n") == 1
    assert phrase in stderr
    assert not Path("out").exists()


def test_maintenance_commands(run_command):
    assert f"{len(PROGRAMS)} of {len(PROGRAMS)} programs" in run_command("doctor")[1]
    assert f"{len(PROGRAMS)} programs ready" in run_command("cache warm --native")[1]
    assert "integrated_binomial" in run_command("cache list")[1]
    assert Path(run_command("install")[1].strip()).name.startswith("cmdstan")


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "stanirt", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "ability" in process.stdout
    assert imported.isdisjoint({"pandas", "arviz", "numpy", "pyarrow", "pyreadstat"})
