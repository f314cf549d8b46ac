"""Property-based tests over generated trees, tables, formulas and priors."""

import contextlib
import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
from hypothesis import example, given, settings
from hypothesis import strategies as st

import stanirt as si
from stanirt.formula.terms import get_column_labels
from stanirt.priors.distributions import Prior
from tests.assertions import call_without_warnings, expect_error
from tests.simulated import simulate_rasch, to_long

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

SEEDS = st.integers(0, 2**32 - 1)
LINEAR_TREE = si.Tree.linear([1, 2, 3])
ITEMS = ["Q1", "Q2", "Q3"]
TABLE = simulate_rasch(LINEAR_TREE, 12, 3).assign(x=np.linspace(1, 2, 12), g=list("abc") * 4)


def list_stan_data(model):
    return [model.to_stan(optimized=True).data, model.stan_data]


def assert_finite_stan_data(model):
    for stan_data in list_stan_data(model):
        assert stan_data
        for name, value in stan_data.items():
            assert np.isfinite(value).all(), name


# Trees and tables


@st.composite
def generate_trees(draw):
    """Repeatedly split a category at a node that is not on its path. Paths may share nodes."""
    paths = [{}]
    split_count = draw(st.integers(1, 7))
    for _ in range(split_count):
        path_index = draw(st.integers(0, len(paths) - 1))
        path = paths.pop(path_index)
        unused_nodes = [node for node in range(8) if node not in path]
        node = draw(st.sampled_from(unused_nodes))
        paths += [path | {node: 0}, path | {node: 1}]
    mapping = pd.DataFrame(draw(st.permutations(paths)))
    return si.Tree(mapping.to_numpy())


@given(generate_trees(), SEEDS)
def test_category_probabilities_sum_to_one(tree, seed):
    node_probabilities = np.random.default_rng(seed).random((5, len(tree.nodes)))
    np.testing.assert_allclose(tree.probabilities(node_probabilities).sum(axis=1), 1)


@given(generate_trees(), SEEDS)
def test_tree_expansion_is_invertible(tree, seed):
    table = simulate_rasch(tree, 6, 3, missing=0.2, seed=seed)
    category_by_path = {
        frozenset(decisions.dropna().items()): category
        for category, decisions in tree.to_frame().iterrows()
    }
    recovered_responses = {}
    for person_and_item, rows in tree.expand(table).groupby(["person", "item"], observed=True):
        path = frozenset(zip(rows["node"], rows["value"], strict=True))
        recovered_responses[person_and_item] = category_by_path[path]
    assert recovered_responses == table.stack().dropna().to_dict()


LABELS = st.text("aZ0 /$<有", min_size=1).map("<{}>".format)


@given(SEEDS, st.lists(LABELS, min_size=18, max_size=18, unique=True))
def test_stan_data_is_invariant_to_labels(seed, labels):
    formula = "0 + node + item + (0 + node | person)"
    table = simulate_rasch(LINEAR_TREE, 12, 3, seed=seed)
    categories = labels[:3]
    relabelled_table = table.map(lambda category: categories[category - 1])
    relabelled_table.columns = labels[3:6]
    relabelled_table.index = labels[6:]
    relabelled_tree = si.Tree.linear(categories)
    relabelled_model = call_without_warnings(si.IRTree, relabelled_table, relabelled_tree, formula)
    model = call_without_warnings(si.IRTree, table, LINEAR_TREE, formula)
    assert list_stan_data(relabelled_model) == list_stan_data(model)


@given(SEEDS)
def test_stan_data_is_invariant_to_row_and_column_order(seed):
    formula = "node + item + x + g + (1 | person)"
    options = {"person": "id", "item": "question", "response": "answer"}
    long_table = to_long(TABLE[ITEMS]).merge(TABLE[["x", "g"]], left_on="id", right_index=True)
    shuffled_table = long_table.sample(frac=1, random_state=seed)
    shuffled_table = shuffled_table.sample(frac=1, axis=1, random_state=seed)
    shuffled_model = si.IRTree(shuffled_table, LINEAR_TREE, formula, **options)
    model = si.IRTree(long_table, LINEAR_TREE, formula, **options)
    assert list_stan_data(shuffled_model) == list_stan_data(model)


# Formulas


def build_covariate_table():
    """Build a table in which the variables below and their pairwise products have full rank."""
    rng = np.random.default_rng(0)
    return simulate_rasch(LINEAR_TREE, 72, 3).assign(
        y=rng.normal(size=72),
        x=rng.normal(size=72),
        w=rng.lognormal(size=72),
        v=rng.normal(size=72),
        a=list("pqr") * 24,
        f=np.tile([0, 0, 0, 1, 1, 1], 12),
        school=np.arange(72) // 12,
        classroom=np.arange(72) // 6,
        **{"my z": rng.normal(size=72)},
    )


COVARIATE_TABLE = build_covariate_table()
# The columns of each variable. A factor's first column is its reference level.
FACTOR_COLUMNS = {"a": ["a[p]", "a[q]", "a[r]"], "factor(f)": ["factor(f)[0]", "factor(f)[1]"]}
NUMERIC_COLUMNS = {"x": "x", "`my z`": "my z", "log(w)": "log(w)", "I(v ^ 2)": "I(v^2)"}
# The columns of each group that a group term defines.
GROUP_COLUMNS = {
    "(1 | school)": {"school": ("Intercept",)},
    "(x | school)": {"school": ("Intercept", "x")},
    "(0 + a || school)": {"school": ("a[p]", "a[q]", "a[r]")},
    "(1 | school/classroom)": {"school": ("Intercept",), "school:classroom": ("Intercept",)},
}


@dataclass(frozen=True)
class ValidFormula:
    text: str
    expected_columns: tuple[str, ...]
    expected_group_columns: dict[str, tuple[str, ...]]


def get_contrast_columns(variable):
    if variable in FACTOR_COLUMNS:
        return FACTOR_COLUMNS[variable][1:]
    return [NUMERIC_COLUMNS[variable]]


@st.composite
def generate_valid_formulas(draw):
    """Generate main effects, interactions between them and a group term, with R's columns."""
    variable_names = st.sampled_from([*FACTOR_COLUMNS, *NUMERIC_COLUMNS])
    variables = draw(st.lists(variable_names, min_size=1, max_size=4, unique=True))
    has_intercept = draw(st.booleans())
    if has_intercept:
        prefix, suffix = draw(st.sampled_from([("", ""), ("1 + ", ""), ("", " + 1")]))
    else:
        prefix, suffix = draw(st.sampled_from([("0 + ", ""), ("-1 + ", ""), ("", " - 1")]))

    terms = list(variables)
    columns = ["Intercept"] if has_intercept else []
    # Without an intercept, the first factor has a column for every level.
    spans_intercept = has_intercept
    for variable in variables:
        if variable in FACTOR_COLUMNS and not spans_intercept:
            columns += FACTOR_COLUMNS[variable]
            spans_intercept = True
        else:
            columns += get_contrast_columns(variable)

    for left, right in itertools.combinations(variables, 2):
        if draw(st.booleans()):
            terms.append(f"{left}:{right}")
            for right_column in get_contrast_columns(right):
                columns += [f"{column}:{right_column}" for column in get_contrast_columns(left)]

    group_term = draw(st.sampled_from([None, *GROUP_COLUMNS]))
    if group_term is not None:
        terms.insert(draw(st.integers(0, len(terms))), group_term)
    text = prefix + " + ".join(terms) + suffix
    return ValidFormula(text, tuple(columns), GROUP_COLUMNS.get(group_term, {}))


def build_tree_model(terms):
    return si.IRTree(COVARIATE_TABLE, LINEAR_TREE, terms, items=ITEMS)


def build_gaussian_model(terms):
    return si.Model(f"y ~ {terms}", COVARIATE_TABLE)


MODEL_BUILDERS = st.sampled_from([build_tree_model, build_gaussian_model])


@settings(max_examples=100)
@given(MODEL_BUILDERS, generate_valid_formulas())
def test_valid_formula_has_expected_columns(build_model, formula):
    model = build_model(formula.text)
    group_columns = {group.name: group.columns for group in model.spec.groups}
    assert get_column_labels(model.spec.population) == formula.expected_columns
    assert group_columns == formula.expected_group_columns
    assert_finite_stan_data(model)


# A suffix that makes any valid formula invalid, and a phrase of the resulting error message.
INVALID_SUFFIXES = {
    "+ absent": '"absent"',
    "+ sin(x)": "sin(x)",
    "+ log(x)": "not a finite number",
    "+ x^2": "I(x^2)",
    "+ 2": "number 2",
    "+": "no term",
    "+ (x": "unbalanced",
    ")": "unbalanced",
    "+ x$y": 'invalid character "$"',
    "| school": "each group term in parentheses",
    "+ (1 | school + a)": "Could not parse the group term",
    "~ x ~ x": "at most one ~",
    "+ x + I(2 * x)": "collinear",
}


@settings(max_examples=20)
@given(MODEL_BUILDERS, generate_valid_formulas())
def test_formula_with_invalid_suffix_is_rejected(build_model, formula):
    for suffix, phrase in INVALID_SUFFIXES.items():
        with expect_error(phrase):
            build_model(f"{formula.text} {suffix}")


FORMULA_TOKENS = """0 1 2 1e999 .5 x g item node person value Q1 ` `x` + - * : / ^ ** ~ | || ( ) ( )
log( I( scale( factor( trials( é"""
TOKEN_SEQUENCES = st.lists(st.sampled_from(FORMULA_TOKENS.split()), max_size=9).map(" ".join)
OPERANDS = st.sampled_from(
    ["0", "1", "2", "x", "g", "item", "node", "person", "log(x)", "I(1)", "factor(x)"]
)
OPERATORS = st.sampled_from([*"++-*:/^|", "||"])
EXPRESSIONS = st.recursive(
    OPERANDS,
    lambda operands: st.builds("({} {} {})".format, operands, OPERATORS, operands),
    max_leaves=6,
)
ARBITRARY_FORMULAS = st.one_of(
    st.text(max_size=20),
    TOKEN_SEQUENCES,
    EXPRESSIONS,
    st.builds("{} + {}".format, EXPRESSIONS, EXPRESSIONS),
)


def test_arbitrary_formula_gives_valid_model_or_stanirt_error():
    regression_table = TABLE.assign(person=TABLE.index // 2, item=TABLE["Q2"])
    accepted_types = set()

    def check_model(model):
        assert get_column_labels(model.spec.population)
        assert_finite_stan_data(model)
        accepted_types.add(type(model))

    @settings(max_examples=1200)
    @given(ARBITRARY_FORMULAS)
    @example("x + (1 | person)")
    def check_formula(formula):
        with contextlib.suppress(si.StanirtError):
            check_model(si.IRTree(TABLE, LINEAR_TREE, formula, items=ITEMS))
        with contextlib.suppress(si.StanirtError):
            check_model(si.Model(f"Q1 ~ {formula}", regression_table))

    check_formula()
    assert accepted_types == {si.IRTree, si.Model}


# Priors

LOCATIONS = st.floats(-10, 10)
POSITIVE_NUMBERS = st.floats(0.1, 100)
PARAMETER_STRATEGIES = {
    "normal": (LOCATIONS, POSITIVE_NUMBERS),
    "student_t": (POSITIVE_NUMBERS, LOCATIONS, POSITIVE_NUMBERS),
    "cauchy": (LOCATIONS, POSITIVE_NUMBERS),
    "logistic": (LOCATIONS, POSITIVE_NUMBERS),
    "exponential": (POSITIVE_NUMBERS,),
    "gamma": (POSITIVE_NUMBERS, POSITIVE_NUMBERS),
    "lkj": (POSITIVE_NUMBERS,),
}
REAL_DISTRIBUTIONS = ["normal", "student_t", "cauchy", "logistic"]
POSITIVE_DISTRIBUTIONS = [*REAL_DISTRIBUTIONS, "exponential", "gamma"]
# For each key, its proper distributions and the parameters whose prior it sets.
PRIOR_KEYS = {
    "b": (REAL_DISTRIBUTIONS, ["b[Intercept]", "b[x]"]),
    "Intercept": (REAL_DISTRIBUTIONS, ["b[Intercept]"]),
    "b[x]": (REAL_DISTRIBUTIONS, ["b[x]"]),
    "sd": (POSITIVE_DISTRIBUTIONS, ["sd[Intercept]", "sd[node]"]),
    "sd_person[Intercept]": (POSITIVE_DISTRIBUTIONS, ["sd[Intercept]"]),
    "precision": (POSITIVE_DISTRIBUTIONS, ["sd[Intercept]", "sd[node]"]),
    "cor": (["lkj"], ["cor"]),
    "cor_person": (["lkj"], ["cor"]),
}


def build_model_with_priors(priors):
    return si.IRTree(TABLE, LINEAR_TREE, "x + (node | person)", items=ITEMS, priors=priors)


def get_priors_by_parameter(model):
    priors = model.spec.priors
    names = ["b[Intercept]", "b[x]", "sd[Intercept]", "sd[node]", "cor"]
    return dict(zip(names, [*priors.b, *priors.sd["person"], priors.cor["person"]], strict=True))


def format_prior(distribution, arguments, separator=", "):
    return f"{distribution}({separator.join(map(str, arguments))})"


@st.composite
def generate_valid_priors(draw):
    """Generate a key, a distribution that it allows, and valid parameters."""
    key = draw(st.sampled_from(list(PRIOR_KEYS)))
    distributions, _ = PRIOR_KEYS[key]
    distribution = draw(st.sampled_from(distributions))
    parameters = draw(st.tuples(*PARAMETER_STRATEGIES[distribution]))
    return key, distribution, parameters


@settings(max_examples=100)
@given(generate_valid_priors(), st.sampled_from([",", ", ", " , "]))
def test_valid_prior_is_assigned_to_selected_parameters_only(valid_prior, separator):
    key, distribution, parameters = valid_prior
    _, parameter_names = PRIOR_KEYS[key]
    expected_priors = get_priors_by_parameter(build_model_with_priors(None))
    for name in parameter_names:
        expected_priors[name] = Prior(distribution, parameters, on_precision=key == "precision")
    model = build_model_with_priors({key: format_prior(distribution, parameters, separator)})
    assert get_priors_by_parameter(model) == expected_priors
    assert_finite_stan_data(model)


@settings(max_examples=30)
@given(generate_valid_priors())
def test_prior_with_one_invalid_component_is_rejected(valid_prior):
    key, distribution, parameters = valid_prior
    # The last parameter of every distribution must be positive.
    *leading, last = parameters
    disallowed_prior = "normal(0, 1)" if distribution == "lkj" else "lkj(1)"
    invalid_cases = [
        (format_prior(distribution, [*leading, -last]), "must be positive"),
        (format_prior(distribution, [*leading, 0]), "must be positive"),
        (format_prior(distribution, [*leading, "1e999"]), "finite"),
        (format_prior(distribution, [*leading, "nan"]), "a number for each parameter"),
        (format_prior(distribution, leading), "a number for each parameter"),
        (format_prior(distribution, [*parameters, 1]), "a number for each parameter"),
        (format_prior("weibull", parameters), "expected one of"),
        (disallowed_prior, "expected one of"),
    ]
    for text, phrase in invalid_cases:
        with expect_error(f'"{key}"', phrase):
            build_model_with_priors({key: text})
    with expect_error(f'unknown key "{key}_absent"'):
        build_model_with_priors({f"{key}_absent": format_prior(distribution, parameters)})


ARBITRARY_KEYS = st.one_of(
    st.sampled_from(["b", "sd", "cor", "precision", "Intercept", "preset"]), st.text(max_size=5)
)
ARBITRARY_ARGUMENTS = st.lists(
    st.sampled_from(["0", "1", "-1", "2.5", "1e-99", "1e99", "1e999", "nan", "x", ""]), max_size=4
)
DISTRIBUTIONS = st.sampled_from([*PARAMETER_STRATEGIES, "flat"])
ARBITRARY_PRIORS = st.one_of(
    st.text(max_size=20), st.builds(format_prior, DISTRIBUTIONS, ARBITRARY_ARGUMENTS)
)


def test_arbitrary_prior_gives_valid_model_or_stanirt_error():
    accepted_priors = []

    @settings(max_examples=500)
    @given(ARBITRARY_KEYS, ARBITRARY_PRIORS)
    @example("b", "normal(0, 1)")
    def check_prior(key, text):
        with contextlib.suppress(si.StanirtError):
            assert_finite_stan_data(build_model_with_priors({key: text}))
            accepted_priors.append((key, text))

    check_prior()
    assert ("b", "normal(0, 1)") in accepted_priors
