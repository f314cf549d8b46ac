"""Reaction times of five subjects under complete pooling, no pooling and partial pooling.

The data of Evans, Hawkins and Brown (2020) is not included; without a file, the data is simulated.

Usage: python reaction_times.py [FILE with the columns subject and RT]
"""

import sys

import numpy as np
import pandas as pd

import stanirt as si

if len(sys.argv) > 1:
    data = si.read_table(sys.argv[1], ids="subject", columns=["RT"]).astype({"subject": "category"})
else:
    print("No file was given, so the data is SIMULATED.\n")
    rng = np.random.default_rng(1)
    subject = np.repeat(np.arange(5), 200)
    log_means = rng.normal(7, 0.5, 5)
    log_sds = rng.uniform(0.3, 0.8, 5)
    reaction_times = rng.lognormal(log_means[subject], log_sds[subject])
    data = pd.DataFrame({"subject": pd.Categorical(subject + 1), "RT": reaction_times.round()})

model_options = {
    "family": "lognormal",
    "priors": {"b": "normal(7.5, 5)", "sd": "exponential(1)", "sigma": "exponential(1)"},
}
models = {
    "complete pooling": si.Model("RT ~ 1", data, **model_options),
    "no pooling": si.Model("RT ~ 0 + subject", data, sigma_by="subject", **model_options),
    "partial pooling": si.Model("RT ~ 1 + (1 | subject)", data, **model_options),
}
fits = si.fit_many(models, seed=1)

subject_rows = data.drop_duplicates("subject")
for name, fit in fits.items():
    print(name)
    print(fit.summary().iloc[:, :4].round(3))
    predicted_means = fit.predict(subject_rows).set_axis(subject_rows["subject"])
    print("mean RT in ms")
    print(predicted_means.round(0), end="\n\n")
print(si.compare(fits).round(1).to_string())

ax = si.plots.plate(models["partial pooling"])
ax.figure.savefig("reaction_times_model.png", dpi=120)
for name, fit in fits.items():
    ax = si.plots.subject_intervals(fit, data["subject"])
    ax.figure.savefig(f"reaction_times_{name.replace(' ', '_')}.png", dpi=120)
