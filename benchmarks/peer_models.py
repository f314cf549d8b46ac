"""Hand-written, non-centred versions of each model, shared by PyMC and NumPyro.

`backend` is an adapter of python_peers.py. The priors are those of cases.py. Each model returns its
monitored parameters: those over which the minimum effective sample size is taken.
"""

import numpy as np
from scipy.linalg import helmert

from benchmarks.cases import COVARIATES


def define_model(backend, case):
    definitions = {
        "graded": define_graded_model,
        "binomial": define_binomial_model,
        "schools": define_school_model,
        "gaussian": define_gaussian_model,
    }
    return definitions.get(case.kind, define_tree_model)(backend, case)


def define_tree_model(backend, case):
    rows = case.build_node_rows()
    person = rows["person"].to_numpy()
    node = rows["node"].to_numpy()
    item_count = len(case.items)
    node_count = len(case.tree.nodes)
    cell = rows["item"].to_numpy() * node_count + node

    traits, trait_sd, trait_correlations = sample_correlated_effects(
        backend, "person", len(case.table), node_count
    )
    row_traits = traits.flatten()[person * node_count + node]
    if case.kind == "random_items":
        node_effects = backend.sample_normal("b", 3, (node_count,))
        item_effects, item_sd, item_correlations = sample_correlated_effects(
            backend, "item", item_count, node_count
        )
        easiness = node_effects + item_effects
        coefficients = [item_sd, item_correlations, node_effects]
    else:
        easiness = backend.sample_normal("b", 3, (item_count, node_count))
        coefficients = [easiness]
    for name in rows.filter(COVARIATES):
        slopes = backend.sample_normal(f"slope_{name}", 3, (node_count,))
        row_traits += slopes[node] * rows[name].to_numpy()
        coefficients.append(slopes)
    if case.kind == "2pl":
        log_discrimination, discrimination_sd = sample_item_deviations(
            backend, "slope", item_count, node_count
        )
        row_traits *= backend.math.exp(log_discrimination).flatten()[cell]
        # stanirt reports discriminations on a standardised trait, which absorb the trait's SD.
        scale_parameters = [backend.math.exp(log_discrimination) * trait_sd, discrimination_sd]
    else:
        scale_parameters = [trait_sd]
    backend.observe_binomial(rows["value"].to_numpy(), 1, row_traits + easiness.flatten()[cell])
    monitored = [*scale_parameters, trait_correlations, *coefficients]
    return [parameter for parameter in monitored if parameter is not None]


def define_graded_model(backend, case):
    person_count, item_count = case.table.shape
    discrimination, discrimination_sd = sample_discriminations(backend, item_count)
    thresholds = backend.sample_ordered_normal("cuts", 3, (item_count, 4))
    traits = backend.sample_normal("z", 1, (person_count, 1))
    backend.observe_ordered_logistic(case.table.to_numpy() - 1, traits * discrimination, thresholds)
    return [discrimination, discrimination_sd, thresholds]


def define_binomial_model(backend, case):
    intercept = backend.sample_normal("b", 100, ())
    sd = backend.sample_gamma("precision", 0.1, 0.1) ** -0.5
    standardised_effects = backend.sample_normal("z", 1, (len(case.table),))
    eta = intercept + sd * standardised_effects
    backend.observe_binomial(case.table["score"].to_numpy(), 10, eta)
    return [intercept, sd]


def define_school_model(backend, case):
    table = case.table
    schools, school_codes = np.unique(table["school"], return_inverse=True)
    covariates = table[list(COVARIATES)].to_numpy(float)
    intercept = backend.sample_normal("b", 3, ())
    slopes = backend.sample_normal("slopes", 3, (len(COVARIATES),))
    school_effects, school_sd, _ = sample_correlated_effects(backend, "school", len(schools), 1)
    student_effects, student_sd, _ = sample_correlated_effects(backend, "student", len(table), 1)
    mean = intercept + backend.math.dot(covariates - covariates.mean(axis=0), slopes)
    eta = mean + school_effects[school_codes, 0] + student_effects[:, 0]
    backend.observe_binomial(table["score"].to_numpy(), int(table["trials"].iloc[0]), eta)
    return [intercept, slopes, school_sd, student_sd]


def define_gaussian_model(backend, case):
    table = case.table
    coefficients = backend.sample_normal("b", 100, (2,))
    sigma = backend.sample_half_normal("sigma", 100, ())
    monitored = [coefficients, sigma]
    row_coefficients = coefficients
    for group_name in ("GID", "KID"):
        levels, codes = np.unique(table[group_name], return_inverse=True)
        sd = backend.sample_half_normal(f"{group_name}_sd", 100, (2,))
        effects = sd * backend.sample_normal(f"{group_name}_z", 1, (len(levels), 2))
        row_coefficients = row_coefficients + effects[codes]
        monitored.append(sd)
    mean = row_coefficients[:, 0] + row_coefficients[:, 1] * table["X"].to_numpy()
    backend.observe_normal(table["Y"].to_numpy(), mean, sigma)
    return monitored


def sample_correlated_effects(backend, name, level_count, term_count):
    """Return multivariate normal effects (levels by terms), their SDs and their correlations."""
    if term_count == 1:
        sd = backend.sample_half_student_t(f"{name}_sd", (1,))
        return sd * backend.sample_normal(f"{name}_z", 1, (level_count, 1)), sd, None
    sd, correlation_factor, correlations = backend.sample_covariance(name, term_count)
    standardised_effects = backend.sample_normal(f"{name}_z", 1, (level_count, term_count))
    cholesky_factor = sd[:, None] * correlation_factor
    return standardised_effects @ cholesky_factor.T, sd, correlations


def sample_discriminations(backend, item_count):
    """Return the discriminations of one standardised trait, and the SD of their logarithms."""
    trait_sd = backend.sample_half_student_t("sd", ())
    log_discrimination, sd = sample_item_deviations(backend, "slope", item_count, 1)
    return trait_sd * backend.math.exp(log_discrimination[:, 0]), sd


def sample_item_deviations(backend, name, item_count, column_count):
    """Return pooled effects that sum to 0 over items, by a Helmert basis, and their SD."""
    sd = backend.sample_half_normal(f"{name}_sd", 0.5, ())
    contrasts = backend.sample_normal(f"{name}_z", 1, (item_count - 1, column_count))
    return sd * backend.math.dot(helmert(item_count).T, contrasts), sd
