"""Edit a model's Stan program: a Student-t trait for the verbal aggression data.

The example prints the reference program, replaces the trait's normal distribution, adds a generated
quantity, fits the result and compares it with the original model. Its first run compiles the
edited program, which takes a minute or two.
"""

import stanirt as si

DEGREES_OF_FREEDOM = 10


def build_model():
    """Return a tree with one trait, for the six items of the first situation."""
    wide = si.datasets.verbal_aggression()
    tree = si.Tree.linear(["no", "perhaps", "yes"])
    items = [name for name in wide if name.startswith("S1")]
    return si.IRTree(wide, tree, "0 + item:node + (1 | person)", items=items)


def edit_program(program):
    """Give the trait a Student-t distribution, whose scale is sd_person, and report its SD."""
    code = program.code.replace("data {", "data {\n  real<lower=2> nu;", 1)
    code = code.replace("z_person ~ std_normal();", "z_person ~ student_t(nu, 0, 1);")
    code = code.replace(
        "generated quantities {",
        "generated quantities {\n  real trait_sd = sd_person * sqrt(nu / (nu - 2));",
    )
    return program.replace(code=code, data={"nu": DEGREES_OF_FREEDOM})


def main():
    model = build_model()
    program = model.to_stan()
    print(program.code)

    student_fit = edit_program(program).fit(seed=1, draws=2000)
    print(student_fit.summary(["sd_person", "trait_sd"]).round(2), end="\n\n")

    ranking = si.compare({"normal": model.fit(seed=1), "student": student_fit})
    print(ranking[["elpd", "elpd_diff", "se_diff"]].round(1))


if __name__ == "__main__":
    main()
