"""A longitudinal tree: does the attitude change over three waves, or only the response style?

The data is SIMULATED. Persons answer six four-point items at each wave. Their attitude (the node
``direction``) rises, and their preference for the end categories (``extreme``) does not. Each trait
has a stable part, and a state that is specific to one wave.

Usage: python longitudinal.py
"""

import numpy as np
import pandas as pd
from scipy.special import expit

import stanirt as si

TREE = si.Tree.midpoint([1, 2, 3, 4])
STABLE_FORMULA = "0 + item:node + node:wave + (0 + node | person)"
FORMULAS = {
    "stable traits": STABLE_FORMULA,
    "traits and states": f"{STABLE_FORMULA} + (0 + node || person:wave)",
}
GENERATING_VALUES = {
    "b[node[direction]:wave]": 0.5,
    "b[node[extreme]:wave]": 0.0,
    "sd_person[node[direction]]": 1.3,
    "sd_person[node[extreme]]": 1.1,
    "sd_person:wave[node[direction]]": 1.0,
    "sd_person:wave[node[extreme]]": 0.7,
}


def simulate_panel(person_count=150, wave_count=3, item_count=6):
    """Return a row per person and wave, with a column per item."""
    slopes, trait_sds, state_sds = np.reshape(list(GENERATING_VALUES.values()), (3, 2))
    rng = np.random.default_rng(1)
    person, wave = np.divmod(np.arange(person_count * wave_count), wave_count)
    stable_traits = rng.normal(0, trait_sds, (person_count, 2))
    traits = rng.normal(stable_traits[person] + slopes * wave[:, None], state_sds)
    easiness = rng.normal(-0.4, 0.5, (item_count, 2))
    probabilities = TREE.probabilities(expit(traits[:, None] + easiness))
    responses = rng.multinomial(1, probabilities).argmax(axis=2) + 1
    table = pd.DataFrame(responses, columns=range(1, item_count + 1)).add_prefix("Q")
    return table.assign(id=person + 1, wave=wave)


def main():
    print("The data is SIMULATED.\n")
    panel = simulate_panel()
    fits = {
        name: si.IRTree(panel, TREE, formula, person="id", occasion="wave").fit(seed=1)
        for name, formula in FORMULAS.items()
    }
    print(si.compare(fits).round(1).to_string(), end="\n\n")

    fit = fits["traits and states"]
    fit.save("longitudinal.nc")
    summary = fit.summary().loc[list(GENERATING_VALUES)].iloc[:, :4]
    print(summary.assign(generating=GENERATING_VALUES).round(2).to_string(), end="\n\n")
    change = fit.hypothesis("b[node[direction]:wave] > b[node[extreme]:wave]")
    print(change.iloc[:, :5].round(2).to_string(), end="\n\n")

    for name, fit in fits.items():
        for check_name in ("categories", "pairs"):
            is_flagged = fit.check(check_name)["flagged"]
            print(f"{name}: {is_flagged.sum()} of {len(is_flagged)} {check_name} are flagged")


if __name__ == "__main__":
    main()
