"""A saved fit is reused exactly if its data, model, priors and sampler arguments are unchanged."""

from dataclasses import replace

import numpy as np
import pytest

import stanirt as si
from stanirt.api.fit_file import load_or_fit
from tests.analysis.synthetic_fits import build_synthetic_fit
from tests.assertions import call_without_warnings, expect_error
from tests.simulated import VERBAL_TREE, to_long

ARGUMENTS = {
    "seed": 7,
    "chains": 4,
    "draws": 20,
    "warmup": None,
    "target_accept": None,
    "max_treedepth": None,
}
TABLE = si.datasets.verbal_aggression().iloc[:40, :6]


def build_model(table=TABLE, **options):
    return si.IRTree(
        table, VERBAL_TREE, items=table.columns[2:], **({"regression": "Anger"} | options)
    )


def replace_value(column, value):
    table = TABLE.copy()
    assert table[column].iloc[0] != value
    table.loc[table.index[0], column] = value
    return table


def create_fit(model):
    """Return prior draws, with the record of a run that had `ARGUMENTS`."""
    fit = build_synthetic_fit(model, draw_count=80)
    settings = replace(fit.run.settings, seed=7, chains=4, draws=20)
    fit.run = replace(fit.run, settings=settings)
    return fit


class FitRequested(Exception):
    """The signal that `load_or_fit` called the function that fits."""


def request_fit():
    raise FitRequested


@pytest.fixture(scope="module")
def saved_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.nc"
    create_fit(build_model()).save(path)
    return path


@pytest.mark.parametrize(
    "build",
    [
        lambda: build_model(groups=si.Groups("Gender", sds=True, dif=True), discrimination=True),
        lambda: si.Ordinal(
            to_long(TABLE.iloc[:, 2:]).iloc[3:],
            VERBAL_TREE.categories,
            person="id",
            item="question",
            response="answer",
        ),
        lambda: si.Model("Anger ~ S1WantCurse + (1 | S1WantScold)", TABLE, sigma_by="Gender"),
    ],
)
def test_unchanged_model_is_loaded(build, tmp_path, capsys):
    path = tmp_path / "fit.nc"
    fit = create_fit(build())
    assert load_or_fit(fit.spec, ARGUMENTS, path, lambda: fit) is fit
    assert "saved the new fit" in capsys.readouterr().err
    loaded = load_or_fit(build().spec, ARGUMENTS, str(path), request_fit)
    assert "loaded the fit" in capsys.readouterr().err
    np.testing.assert_array_equal(loaded.posterior.values["b"], fit.posterior.values["b"])


def test_refit_replaces_file_and_omitted_seed_reuses_it(saved_path, tmp_path):
    path = saved_path.copy_into(tmp_path)
    fit = create_fit(si.StudentAbility([1, 5, 9], trials=10))
    assert load_or_fit(fit.spec, ARGUMENTS, path, lambda: fit) is fit
    assert load_or_fit(fit.spec, ARGUMENTS | {"seed": None}, path, request_fit).spec.pooling


@pytest.mark.parametrize(
    ("options", "arguments", "reason"),
    [
        ({"table": replace_value("S1WantCurse", "yes")}, {}, "the data"),
        ({"table": replace_value("Anger", 21)}, {}, "the data"),
        ({"table": TABLE.rename(index=str).add_prefix("p", axis=0)}, {}, "the data"),
        ({"reverse": ["S1WantCurse"]}, {}, "its coding"),
        ({"formula": "0 + item:node + (1 | person)"}, {}, "the formula"),
        ({"regression": "log(Anger)"}, {}, "variables"),
        ({"discrimination": True}, {}, "terms"),
        ({"priors": {"sd": "normal(0, 1)"}}, {}, "the priors"),
        ({}, {"seed": 8}, "seed"),
        ({}, {"draws": 30}, "draws"),
        ({}, {"draws": None}, "draws"),
        ({}, {"target_accept": 0.991}, "target_accept"),
    ],
)
def test_change_causes_refit(options, arguments, reason, saved_path, capsys):
    spec = call_without_warnings(build_model, **options).spec
    with pytest.raises(FitRequested):
        load_or_fit(spec, ARGUMENTS | arguments, saved_path, request_fit)
    assert reason in capsys.readouterr().err.partition(" changed")[0]


def test_other_files_are_not_replaced(saved_path, tmp_path):
    model = si.StudentAbility([1, 5, 9], trials=10)
    create_fit(model).calibration().save(tmp_path / "calibration.nc")
    (tmp_path / "truncated.nc").write_bytes(saved_path.read_bytes()[:-100])
    (tmp_path / "data.csv").write_text("a,b\n1,2\n")
    (tmp_path / "empty.nc").touch()
    for path in list(tmp_path.iterdir()):
        content = path.read_bytes()
        with expect_error(path.name, "not replaced"):
            load_or_fit(model.spec, ARGUMENTS, path, request_fit)
        assert path.read_bytes() == content


def test_invalid_argument_is_rejected_before_fitting(tmp_path):
    spec = build_model().spec
    with expect_error("not a regular file"):
        load_or_fit(spec, ARGUMENTS, tmp_path, request_fit)
    with expect_error("absent", "not a writable directory"):
        load_or_fit(spec, ARGUMENTS, tmp_path / "absent" / "fit.nc", request_fit)
    with expect_error("file=True", "must be a path"):
        load_or_fit(spec, ARGUMENTS, True, request_fit)
    with expect_error("chains=0"):
        load_or_fit(spec, ARGUMENTS | {"chains": 0}, tmp_path / "fit.nc", request_fit)


def test_file_written_during_fit_is_kept_and_fit_is_returned(tmp_path):
    path = tmp_path / "fit.nc"
    fit = create_fit(build_model())

    def fit_model():
        path.write_text("notes")
        return fit

    with pytest.warns(si.StanirtWarning, match="was not saved"):
        assert load_or_fit(fit.spec, ARGUMENTS, path, fit_model) is fit
    assert path.read_text() == "notes"


def test_fit_refits_if_argument_is_no_longer_given(programs, tmp_path):
    path = tmp_path / "fit.nc"
    model = si.StudentAbility([1, 0, 10, 4, 7, 5], trials=10)
    first = model.fit(seed=1, warmup=200, file=path)
    assert model.fit(warmup=200, file=path).run == first.run
    assert model.fit(seed=1, file=path).run.options["warmup"] is None
