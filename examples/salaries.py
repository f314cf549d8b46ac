"""Salary by years of experience, with intercepts and slopes that vary by company and industry.

Matsuura's data (RStanBook, chapter 8) is not included; without a file, the data is simulated. The
columns are X (experience), Y (salary), KID (company) and, optionally, GID (industry).

Usage: python salaries.py [FILE]
"""

import sys

import numpy as np
import pandas as pd

import stanirt as si

if len(sys.argv) > 1:
    data = si.read_table(sys.argv[1], columns=["X", "Y", "KID"])
else:
    print("No file was given, so the data is SIMULATED.\n")
    # 3 industries, each with 10 companies of 10 workers.
    rng = np.random.default_rng(1)
    company = np.repeat(np.arange(30), 10)
    experience = rng.integers(0, 35, 300)
    intercepts = np.repeat([350, 300, 480], 10) + rng.normal(0, 25, 30)
    slopes = np.repeat([12, 28, 12], 10) + rng.normal(0, 5, 30)
    salary = rng.normal(intercepts[company] + slopes[company] * experience, 65)
    data = pd.DataFrame(
        {"X": experience, "KID": company + 1, "GID": company // 10 + 1, "Y": salary}
    )

formula = "Y ~ X + (X || GID/KID)" if "GID" in data else "Y ~ X + (X || KID)"
priors = {"b": "normal(0, 100)", "sd": "normal(0, 100)", "sigma": "normal(0, 100)"}
fit = si.Model(formula, data, family="gaussian", priors=priors).fit(seed=1)
print(fit, end="\n\n")

company_slopes = fit.coefficients("KID").xs("X", level="term")
print("Each company's slope, including the industry and population effects:")
print(company_slopes.head(10).round(2))
