"""Twenty students' scores out of 10, which are overdispersed relative to a single binomial.

The priors for complete and partial pooling are those of the original analysis in JAGS.

Usage: python twenty_students.py
"""

import stanirt as si

scores = [1, 0, 10, 4, 10, 10, 10, 6, 4, 10, 1, 9, 0, 5, 10, 7, 1, 9, 2, 8]
# A standard logistic prior on the logit is uniform on the probability of a correct response.
uniform_priors = {"b": "logistic(0, 1)"}
# The uniform prior is narrower than the students' abilities, so it would shrink them more than
# partial pooling does. This one leaves them close to the observed proportions.
weak_priors = {"b": "normal(0, 10)"}
hierarchical_priors = {"b": "normal(0, 100)", "precision": "gamma(0.1, 0.1)"}
models = {
    "complete pooling": si.StudentAbility(scores, 10, pooling="complete", priors=uniform_priors),
    "no pooling": si.StudentAbility(scores, 10, pooling="none", priors=weak_priors),
    "partial pooling": si.StudentAbility(scores, 10, priors=hierarchical_priors),
}
fits = {name: model.fit(seed=1) for name, model in models.items()}
complete_fit = fits["complete pooling"]
partial_fit = fits["partial pooling"]

print("One common ability cannot reproduce the variance of the scores:")
print(complete_fit.check("moments").round(2), end="\n\n")
print("One ability per student can:")
print(partial_fit.check("moments").round(2), end="\n\n")
print(partial_fit.summary().iloc[:, :4].round(2), end="\n\n")
ability_by_score = partial_fit.ability().drop_duplicates("score").sort_values("score")
print(ability_by_score.round(3), end="\n\n")
print(si.compare(fits).round(1).to_string())

ax = si.plots.score_distribution({"complete pooling": complete_fit, "partial pooling": partial_fit})
ax.figure.savefig("twenty_students_scores.png", dpi=120)
ax = si.plots.shrinkage(fits["no pooling"], partial_fit)
ax.figure.savefig("twenty_students_shrinkage.png", dpi=120)
