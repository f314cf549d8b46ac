"""Students in schools: how much of the variance in ability lies between schools?

A multilevel Rasch model of the responses is set beside `StudentAbility`, which needs only the sum
scores. The PISA 2009 sample (OECD; from the R package sirt) is not included;
without a file, the data is simulated. The columns are idschool, female, hisei (the parents'
occupational status), and items coded 0 or 1 whose names are M and a number.

Usage: python schools.py [FILE]
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

import stanirt as si

COVARIATES = "female + hisei"
GENERATING_VALUES = {
    "b[female]": -0.4,
    "b[hisei]": 0.3,
    "sd_idschool[Intercept]": 0.7,
    "sd_person[Intercept]": 0.9,
}


def simulate_students(school_count=40, student_count=480, item_count=11):
    """Return a row per student, with the school, the covariates and the responses."""
    female_effect, hisei_effect, school_sd, student_sd = GENERATING_VALUES.values()
    rng = np.random.default_rng(1)
    school = np.arange(student_count) % school_count
    female = rng.integers(2, size=student_count)
    hisei = rng.normal(size=student_count)
    mean = female_effect * female + hisei_effect * hisei
    trait = rng.normal(mean + rng.normal(0, school_sd, school_count)[school], student_sd)
    responses = rng.binomial(1, expit(trait[:, None] + np.linspace(-1, 1.4, item_count)))
    table = pd.DataFrame(responses, columns=range(1, item_count + 1)).add_prefix("M")
    return table.assign(idschool=school + 1, female=female, hisei=hisei)


def summarise_intraclass_correlation(fit, student_group):
    """Return quantiles of the schools' share of the variance that the covariates leave."""
    posterior = fit.idata.posterior
    school_variance = posterior["sd_idschool"].to_numpy() ** 2
    student_variance = posterior[f"sd_{student_group}"].to_numpy() ** 2
    shares = school_variance / (school_variance + student_variance)
    return pd.Series(np.quantile(shares, [0.5, 0.025, 0.975]), ["median", "lower", "upper"])


def main():
    if len(sys.argv) > 1:
        students = si.read_table(sys.argv[1])
    else:
        print(f"No file was given, so the data is SIMULATED, from {GENERATING_VALUES}.\n")
        students = simulate_students()
    items = list(students.filter(regex=r"^M\d"))

    rasch_fit = si.IRTree(
        students,
        si.Tree.linear([0, 1]),
        "0 + item + (1 | person) + (1 | idschool)",
        items=items,
        regression=COVARIATES,
    ).fit(seed=1)
    rasch_fit.save("schools_rasch.nc")
    print("The Rasch model:")
    print(rasch_fit.regression_effects().round(2))
    print(rasch_fit.summary(["sd_idschool", "sd_person"]).iloc[:, :4].round(2), end="\n\n")

    scores = students[items].sum(axis=1, skipna=False)
    score_fits = {
        name: si.StudentAbility(scores, len(items), data=students, formula=formula).fit(seed=1)
        for name, formula in [
            ("no schools", COVARIATES),
            ("schools", f"{COVARIATES} + (1 | idschool)"),
        ]
    }
    score_fit = score_fits["schools"]
    score_fit.save("schools_scores.nc")
    print("The sum scores, whose model treats the items as equally difficult:")
    print(score_fit.summary().iloc[:, :4].round(2), end="\n\n")
    print(si.compare(score_fits).round(1).to_string(), end="\n\n")

    correlations = {
        "Rasch": summarise_intraclass_correlation(rasch_fit, "person"),
        "sum scores": summarise_intraclass_correlation(score_fit, "student"),
    }
    print("Intraclass correlation:")
    print(pd.DataFrame(correlations).T.round(2), end="\n\n")

    print("Observed and replicated frequencies of the sum scores, under the Rasch model:")
    print(rasch_fit.check("scores").round(2), end="\n\n")

    school_means = score_fit.coefficients("idschool")["mean"].xs("Intercept", level="term")
    schools = [school_means.idxmin(), school_means.idxmax(), "new"]
    new_students = pd.DataFrame(
        {"idschool": schools, "female": 1, "hisei": 0.0, "score": len(items) // 2},
        index=["lowest school", "highest school", "new school"],
    )
    print("Three new students who differ only in their school:")
    abilities = score_fit.score(new_students["score"], trials=len(items), covariates=new_students)
    print(abilities.round(2).to_string())


if __name__ == "__main__":
    main()
