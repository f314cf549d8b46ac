"""Testlets: items that share a passage are more alike than one trait explains.

This compares the Rasch model with the Rasch testlet model, in which each testlet has an independent
trait of its own. The PISA 2009 sample (OECD; from the R package sirt) is not included; without a
file, the data is simulated. Items are coded 0 or 1, and named as in PISA: M406Q01 and M406Q02
belong to the testlet M406.

Usage: python testlets.py [FILE]
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

import stanirt as si

TREE = si.Tree.linear([0, 1])
GENERATING_VALUES = {"sd_person[Intercept]": 1.0, "sd_person[M1]": 1.5, "sd_person[M2]": 1.0}


def simulate_responses(person_count=400):
    """Return responses to two testlets of four items, and to four separate items."""
    trait_sd, *testlet_sds = GENERATING_VALUES.values()
    rng = np.random.default_rng(1)
    trait = rng.normal(0, trait_sd, person_count)
    sizes_and_sds = [(4, sd) for sd in testlet_sds] + 4 * [(1, 0)]
    columns = {}
    for testlet, (size, sd) in enumerate(sizes_and_sds, start=1):
        effect = rng.normal(0, sd, person_count)
        for number in range(1, size + 1):
            easiness = rng.normal(0, 0.7)
            columns[f"M{testlet}Q{number}"] = rng.binomial(1, expit(easiness + trait + effect))
    return pd.DataFrame(columns)


def build_indicators(items):
    """Return a row per item, and a column of 0 and 1 for each testlet with several items."""
    testlets = pd.Series([item.partition("Q")[0] for item in items], items)
    indicators = pd.get_dummies(testlets, dtype=int)
    return indicators.loc[:, indicators.sum() > 1]


def main():
    if len(sys.argv) > 1:
        responses = si.read_table(sys.argv[1]).filter(regex=r"^M\d+Q\d+$")
    else:
        print(f"No file was given, so the data is SIMULATED, from {GENERATING_VALUES}.\n")
        responses = simulate_responses()
    indicators = build_indicators(responses.columns)
    formulas = {
        "Rasch": "0 + item + (1 | person)",
        "testlets": f"0 + item + (1 + {' + '.join(indicators)} || person)",
    }

    fits = {
        name: si.IRTree(responses, TREE, formula, item_data=indicators).fit(seed=1)
        for name, formula in formulas.items()
    }
    fits["testlets"].save("testlets.nc")
    print(si.compare(fits).round(1).to_string(), end="\n\n")
    print(fits["testlets"].summary("sd_person").iloc[:, :4].round(2))

    for name, fit in fits.items():
        pairs = fit.check("pairs")
        flagged_pairs = pairs[pairs["flagged"]]
        print(f"\n{name}: the general trait's reliability is {fit.reliability()['Intercept']:.2f}")
        print(f"{name}: {len(flagged_pairs)} of {len(pairs)} residual correlations are flagged")
        if len(flagged_pairs):
            print(flagged_pairs.nlargest(5, "observed").round(2).to_string())


if __name__ == "__main__":
    main()
