"""Ten students' scores out of 10, with the flat priors of the original analysis in RStan.

The optional file is the textbook data on which that analysis was based. Its column y counts
surviving seeds out of 8.

Usage: python ten_students.py [kubo_seeds.csv]
"""

import sys

import stanirt as si

if len(sys.argv) > 1:
    scores = si.read_table(sys.argv[1])["y"]
    trial_count = 8
else:
    scores = [1, 8, 9, 2, 4, 3, 2, 9, 5, 8]
    trial_count = 10

fit = si.StudentAbility(scores, trial_count, priors={"b": "flat", "sd": "flat"}).fit(seed=1)
print(fit.check("moments").round(3), end="\n\n")
print(fit.summary().iloc[:, :4].round(2), end="\n\n")

ability_by_score = fit.ability().drop_duplicates("score").sort_values("score")
print(ability_by_score.round(3))
