"""A script that fits one model per tuned kernel, and prints the kernels' names."""

import warnings

import pandas as pd

import stanirt as si

warnings.simplefilter("ignore")
wide = si.datasets.verbal_aggression()
table = wide.iloc[:40, 1:8]
responses = table.iloc[:, 1:]
tree = si.Tree.linear(["no", "perhaps", "yes"])
models = [
    si.IRTree(responses, tree),
    si.IRTree(wide.iloc[:, 2:8], tree, "0 + item:node + (1 | person)"),
    si.IRTree(responses, tree, "item"),
    si.Ordinal(responses, tree.categories),
    si.IRTree(table, tree, discrimination=True, groups=si.Groups("Gender", dif=True)),
    si.Ordinal(responses, tree.categories, "partial_credit"),
    si.IRTree((responses != "no").astype(int), si.Tree.linear([0, 1]), guessing=True),
    si.IRTree((wide.iloc[:, 2:8] != "no").astype(int), si.Tree.linear([0, 1]), guessing=True),
    si.StudentAbility([1, 5, 7], 10),
    si.Model("y ~ 1", pd.DataFrame({"y": [1.0, 2, 4]})),
    si.Model("y ~ 1", pd.DataFrame({"y": [1, 2, 4]}), "poisson"),
]
for fit in si.fit_many(models, seed=1):
    assert fit.diagnostics()["value"]["r_hat"] < 1.02, fit.run.program
    print(fit.run.program)
