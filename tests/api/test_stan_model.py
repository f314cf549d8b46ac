"""`StanModel` and `StanFit`, as far as they can be tested without a compiler."""

import pickle

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import stanirt as si
from stanirt.cache import store
from stanirt.cli import main
from stanirt.posterior.posterior import Posterior
from stanirt.reference.posterior import StanPosterior
from tests.analysis.synthetic_fits import build_synthetic_fit
from tests.assertions import call_without_warnings, expect_error
from tests.reference.cases import CASES, ITEMS, TREE, WIDE_TABLE
from tests.reference.interpreter import InterpretedProgram
from tests.reference.numpy_model import read_draws

CODE = """data {
  int count; // y; is declared below
  vector[count] y;
}
parameters {
  vector[2] mu;
}
model {
  y ~ normal(mu[1], 1);
  mu ~ std_normal();
}
generated quantities {
  real b = mu[2] - mu[1];
  vector[count] log_lik;
  for (n in 1 : count) log_lik[n] = normal_lpdf(y[n] | mu[1], 1);
}
"""
DATA = {"count": 4, "y": [0.5, -1, 2, 0]}
DRAW_COUNT = 2_000


@pytest.fixture(autouse=True)
def _forbid_compilation(monkeypatch):
    monkeypatch.setattr(store, "ensure_compiled", lambda *_, **__: pytest.fail("compiled"))


@pytest.fixture(scope="module")
def template():
    """Return a fit whose sampler statistics and settings the other fits borrow."""
    return build_synthetic_fit(si.StudentAbility([1, 2], 5), draw_count=DRAW_COUNT)


def evaluate_program(program, template, sampled_variables=()):
    """Return a `StanFit` whose draws are independent and normal on the unconstrained scale."""
    interpreted = InterpretedProgram(program)
    points = np.random.default_rng(0).normal(0, 0.1, (DRAW_COUNT, interpreted.dimension))
    values = interpreted.compute_output(points)
    posterior = StanPosterior(program._program, values, 4, sampled_variables)
    return si.StanFit(posterior, template._sample_stats, template.run)


@pytest.fixture(scope="module")
def fit_pair(template):
    """Return a `Fit` and a `StanFit` that have the same draws."""
    model = call_without_warnings(CASES["2PL with school traits"])
    program = model.to_stan()
    stan_fit = evaluate_program(program, template, ("b_raw", "L_person", "z_person"))
    draws = read_draws(program, stan_fit.stan_posterior.values)
    posterior = Posterior.from_draws(model.spec, draws, 4, 1)
    return si.Fit(posterior, template._sample_stats, template.run), stan_fit


def test_data_is_copied_as_json_types_and_merged_by_replace():
    values = np.array([1.5, np.inf])
    table = pd.DataFrame({"a": pd.array([1, 2], "Int64"), "b": [0.5, 1]})
    program = si.StanModel(CODE, {"y": values, "flag": [True], "X": table, "t": {1: 2j}})
    values[0] = 0
    edited = program.replace(data={"flag": np.int8(3)})
    assert program.data == {
        "y": [1.5, np.inf],
        "flag": [1],
        "X": [[1, 0.5], [2, 1]],
        "t": {"1": [0, 2]},
    }
    assert edited.data == program.data | {"flag": 3}
    assert edited.code == CODE


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        ({"code": "model.stan"}, ['code="model.stan"', "read_text"]),
        ({"data": [1]}, ["data must be a dict", "list"]),
        ({"data": {"a b": 1}}, ['"a b"', "identifier"]),
        ({"data": {"y": ["a"]}}, ['data["y"]', "numbers"]),
        ({"data": {"y": [[1], [1, 2]]}}, ['data["y"]', "rectangular"]),
        ({"data": {"y": [1, None]}}, ['data["y"]', "missing"]),
        ({"coords": {"arm": 2}}, ['coords["arm"]=2', "list of labels"]),
        ({"coords": {"arm": ["a", "a"]}}, ['coords["arm"]', "repeat"]),
        ({"dims": {"mu": ["chain"]}}, ['dims["mu"]', '"chain"']),
        ({"dims": {"mu": ["arm", "arm"]}}, ['dims["mu"]', "repeats"]),
    ],
)
def test_invalid_argument_is_rejected(arguments, phrases):
    with expect_error(*phrases):
        si.StanModel(**({"code": CODE} | arguments))


@pytest.mark.parametrize(
    ("program", "phrases"),
    [
        (
            si.StanModel(CODE.replace("mu[1], 1);", "mu[1], 1)", 1), DATA),
            ["Syntax error", "line 10"],
        ),
        (si.StanModel(CODE.replace("std_normal()", "normal(nu, 1)"), DATA), ["line 10", '"nu"']),
        (si.StanModel(CODE, {"count": 4}), ['no value for "y"', "line 3: vector[count] y;"]),
        (si.StanModel(CODE, DATA, dims={"nu": "arm"}), ['dims has "nu"', '"mu"']),
        (si.StanModel("model {}"), ["no parameters"]),
    ],
)
def test_invalid_program_is_rejected_before_compilation(program, phrases):
    with expect_error(*phrases):
        program.fit()


def test_cache_warm_rejects_invalid_or_missing_file(tmp_path):
    path = tmp_path / "own.stan"
    with expect_error("Could not read", "own.stan"):
        si.cache.warm(path)
    path.write_text("model { x; }")
    with expect_error("own.stan is invalid", "line 1"):
        si.cache.warm(str(path))


def test_summary_and_criteria_equal_those_of_fit(fit_pair):
    fit, stan_fit = fit_pair
    expected = fit.summary()[stan_fit.summary().columns]
    pd.testing.assert_frame_equal(stan_fit.summary(), expected, rtol=1e-3)
    assert list(stan_fit.summary("r_zq_school").index) == list(fit.summary("r_zq_school").index)
    selectors = ["r_person[3, *", "dif[*Q2*", "sd_discrimination"]
    assert list(stan_fit.summary(selectors).index) == list(fit.summary(selectors).index)
    for name in ("loo", "waic"):
        actual, expected = (getattr(each, name)().pointwise["elpd"] for each in fit_pair)
        pd.testing.assert_series_equal(actual, expected, rtol=1e-4)
    with expect_error("variable", '"typo"'):
        stan_fit.summary("typo")
    with expect_error('unit="person"', "log_lik"):
        stan_fit.loo("person")
    assert not hasattr(stan_fit, "score")


def test_idata_equals_that_of_fit(fit_pair):
    fit, stan_fit = fit_pair
    for group in ("posterior", "log_likelihood", "observed_data", "sample_stats"):
        for name, expected in fit.idata[group].data_vars.items():
            actual = stan_fit.idata[group][name]
            assert actual.dims == expected.dims
            assert actual.coords.equals(expected.coords)
            np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert az.loo(stan_fit.idata).elpd == pytest.approx(stan_fit.loo().elpd, abs=0.01)


def test_diagnostics_skip_fixed_entries_and_name_unmixed_one(fit_pair, template):
    _, stan_fit = fit_pair
    assert stan_fit.diagnostics().loc[["ess_bulk", "ess_tail"], "ok"].all()
    assert "cor_zq_school" in repr(stan_fit)

    program = si.StanModel(CODE, DATA, coords={"arm": ["a", "b"]}, dims={"mu": "arm"})
    unmixed_fit = evaluate_program(program, template, ("mu",))
    unmixed_fit.stan_posterior.values["mu"][1, : DRAW_COUNT // 4] += 1
    assert unmixed_fit.diagnostics().loc["r_hat", ["ok", "worst"]].tolist() == [False, "mu[b]"]

    stuck_fit = evaluate_program(program, template, ("mu",))
    stuck_fit.stan_posterior.values["mu"][:] = 1
    assert not stuck_fit.diagnostics().loc["r_hat", "ok"]


@pytest.mark.parametrize("is_own_program", [False, True])
def test_saved_and_pickled_fits_give_same_results(is_own_program, fit_pair, template, tmp_path):
    fit = evaluate_program(si.StanModel(CODE, DATA), template) if is_own_program else fit_pair[1]
    fit.save(tmp_path / "fit.nc")
    for copy in (si.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert (copy.code, copy.data, copy.run) == (fit.code, fit.data, fit.run)
        assert copy.idata.identical(fit.idata)
        pd.testing.assert_frame_equal(copy.summary(), fit.summary())
        pd.testing.assert_frame_equal(copy.diagnostics(), fit.diagnostics())
        pd.testing.assert_frame_equal(copy.loo().pointwise, fit.loo().pointwise)


@pytest.mark.parametrize(
    ("name", "phrase"), [("sd_zq_site", "Two variables"), ("zq_site", "a dimension")]
)
def test_added_variable_must_not_take_reported_name(name, phrase, template):
    program = CASES["bernoulli"]().to_stan()
    code = program.code.replace("quantities {", f"quantities {{ real {name} = 1;")
    with expect_error(f'"{name}"', phrase):
        evaluate_program(program.replace(code=code), template).summary()


def test_score_command_rejects_saved_stan_fit(template, tmp_path, capsys):
    evaluate_program(si.StanModel(CODE, DATA), template).save(tmp_path / "fit.nc")
    assert main(["score", str(tmp_path / "fit.nc"), str(tmp_path / "new.csv")]) != 0
    assert "fit of a Stan program" in capsys.readouterr().err


def test_compare_matches_reference_program_by_label(template):
    shuffled_table = WIDE_TABLE.iloc[::-1]
    models = [
        call_without_warnings(si.IRTree, table, TREE, "0 + node", items=items)
        for table, items in ((WIDE_TABLE, ITEMS), (shuffled_table, ITEMS[::-1]))
    ]
    program = models[1].to_stan()
    stan_fit = evaluate_program(program, template)
    values = {"b": stan_fit.stan_posterior.values["b"]}
    fit = si.Fit(Posterior(models[0].spec, values, 4, 1), {}, template.run)
    ranking = si.compare({"fit": fit, "program": stan_fit})
    assert ranking[["elpd_diff", "se_diff"]].abs().to_numpy().max() < 1e-3

    with expect_error('unit="node"', "StanFit"):
        si.compare({"fit": fit, "program": stan_fit}, unit="node")
    other_responses = program.replace(data={"y": 1 - np.array(program.data["y"])})
    with pytest.warns(si.StanirtWarning, match='"program" are paired .* by position'):
        si.compare({"fit": fit, "program": evaluate_program(other_responses, template)})


def test_compare_matches_own_programs_by_coords(template):
    def evaluate(y, labels):
        data = {"count": len(y), "y": y}
        program = si.StanModel(CODE, data, coords={"unit": labels}, dims={"log_lik": "unit"})
        return evaluate_program(program, template)

    fit = evaluate([1, 2, 4], list("abc"))
    assert si.compare({"a": fit, "b": evaluate([2, 4, 1], list("bca"))})["se_diff"].max() < 1e-9
    with expect_error('"b" lacks the observation "c"'):
        si.compare({"a": fit, "b": evaluate([1, 2, 4], list("abd"))})
    with expect_error('"b" has 2 observations', '"a" has 3'):
        si.compare({"a": fit, "b": evaluate([1, 2], list("ab"))})


def test_criteria_use_own_log_lik_and_reject_absent_or_undefined_one(template):
    fit = evaluate_program(si.StanModel(CODE, DATA), template)
    densities = stats.norm.pdf(np.array(DATA["y"])[:, None], fit.stan_posterior.values["mu"][0])
    expected = np.log(densities.mean(axis=1)) - np.log(densities).var(axis=1, ddof=1)
    np.testing.assert_allclose(fit.waic().pointwise["elpd"], expected)

    fit.stan_posterior.values["log_lik"][2, 0] = np.nan
    with expect_error("NaN", "element 3"):
        fit.loo()
    renamed_fit = evaluate_program(si.StanModel(CODE.replace("log_lik", "ll"), DATA), template)
    with expect_error("no variable log_lik"):
        renamed_fit.loo()
    with expect_error('Model "b"', "no variable log_lik"):
        si.compare({"a": fit, "b": renamed_fit})


def test_crosscheck_takes_stan_names_and_brms_names(template, tmp_path):
    path = tmp_path / "reference.csv"
    path.write_text("variable,mean,sd\nmu[1],0.000,0.100\nmu.2,0.500,0.100\nb,0.000,0.141\n")
    table = si.crosscheck(evaluate_program(si.StanModel(CODE, DATA), template), path)
    assert table["parameter"].tolist() == ["mu[1]", "mu[2]", "b"]
    assert table["agrees"].tolist() == [True, False, True]

    model = CASES["bernoulli"]()
    stan_fit = evaluate_program(model.to_stan(), template)
    draws = read_draws(model.to_stan(), stan_fit.stan_posterior.values)
    fit = si.Fit(Posterior.from_draws(model.spec, draws, 4, 1), {}, template.run)
    names = ["Intercept", "b_Intercept", "b_zq_x", "sd_zq_site__zq_w"]
    pd.DataFrame({"variable": names, "mean": 0.0, "sd": 0.1}).to_csv(path, index=False)
    expected = si.crosscheck(fit, path)
    assert expected["parameter"].notna().all()
    pd.testing.assert_frame_equal(si.crosscheck(stan_fit, path), expected)
