"""Do "perhaps or yes, rather than no" and "yes, rather than perhaps" measure the same trait?

This compares trees with one and two latent traits on De Boeck and Wilson's verbal aggression data.

Usage: python verbal_aggression.py
"""

import matplotlib.pyplot as plt

import stanirt as si

responses = si.datasets.verbal_aggression()
tree = si.Tree.linear(["no", "perhaps", "yes"])
items = responses.columns[2:]

one_trait_model = si.IRTree(responses, tree, "0 + item:node + (1 | person)", items=items)
two_trait_model = si.IRTree(responses, tree, "0 + item:node + (0 + node | person)", items=items)
print(two_trait_model, end="\n\n")

fits = {"one trait": one_trait_model.fit(seed=1), "two traits": two_trait_model.fit(seed=1)}
print(si.compare(fits).round(1).to_string(), end="\n\n")

best_fit = fits["two traits"]
print(best_fit.summary(["sd_person", "cor_person"]).iloc[:, :4].round(2), end="\n\n")
print(best_fit.node_effects("probability").round(2), end="\n\n")
print(best_fit.persons().head(4).round(2), end="\n\n")

panels = [["tree", "items"], ["curves", "items"]]
figure, axes = plt.subplot_mosaic(panels, figsize=(11, 6), layout="constrained")
si.plots.tree(tree, ax=axes["tree"])
si.plots.category_curves(best_fit, "S1WantScold", ax=axes["curves"])
si.plots.items(best_fit, ax=axes["items"])
figure.savefig("verbal_aggression.png", dpi=90)
print("The plots are in verbal_aggression.png.")
