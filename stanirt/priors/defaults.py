"""The default priors of the "default" and "brms" presets.

They apply to the coefficients of centred terms, so they do not depend on a covariate's origin.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from stanirt.formula.centring import represent_factors
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import GroupSpec, Term, build_model_matrix, get_column_labels
from stanirt.formula.variables import VariableMap
from stanirt.priors.distributions import Prior
from stanirt.priors.scaling import PriorScaling

# Prior scales for a standardised predictor, in logits or in SDs of a normal response.
COEFFICIENT_SD = 3.0
COMMON_LEVEL_SD = 5.0
GROUP_SD_SCALE = 2.5

INTERCEPT = Term("Intercept", (), (), sparse.csr_array(np.ones((1, 1))), ("Intercept",), ())


def compute_default_moments(
    terms: Sequence[Term], variables: VariableMap, scaling: PriorScaling
) -> tuple[np.ndarray, np.ndarray]:
    """Return each coefficient's prior mean, and the unit of its prior SD.

    The means predict `scaling.centre` in every row. A unit is `scaling.sd` divided by the size of
    the term's numeric variable.
    """
    column_counts = [len(term.columns) for term in terms]
    sizes = [_compute_root_mean_square(_multiply_numerics(term, variables)) for term in terms]
    units = scaling.sd / np.repeat(sizes, column_counts)
    means = np.zeros(len(units))
    if scaling.centre:
        is_factor_term = [not term.numerics and term.role == "base" for term in terms]
        factor_terms = [term for term, flag in zip(terms, is_factor_term, strict=True) if flag]
        weights = represent_factors(INTERCEPT, factor_terms, variables)
        if weights is not None:
            means[np.repeat(is_factor_term, column_counts)] = scaling.centre * weights[:, 0]
    return means, units


def build_normal_prior(mean: float, sd: float) -> Prior:
    """Build a normal prior that is rounded as it is printed."""
    # Adding 0.0 converts -0.0, which would be printed with its sign.
    return Prior("normal", (_round_to_scale(mean, sd) + 0.0, _round_to_scale(sd, sd)))


def build_brms_coefficient_priors(
    terms: Sequence[Term], frame: ModelFrame, scaling: PriorScaling, has_thresholds: bool
) -> tuple[list[Prior], sparse.csr_array]:
    """Build brms's priors and their centring matrix.

    The intercept has a Student t prior at the means of the other columns, whose priors are flat.
    With `has_thresholds`, every column of the first term has that prior.
    """
    column_count = len(get_column_labels(terms))
    shape = (column_count, column_count)
    priors = [Prior("flat")] * column_count
    has_intercept = not terms[0].variables
    if has_intercept or has_thresholds:
        intercept_count = len(terms[0].columns)
        prior = Prior("student_t", (3, scaling.brms_centre, scaling.brms_scale))
        priors[:intercept_count] = [prior] * intercept_count
    if not has_intercept:
        return priors, sparse.csr_array(shape)
    column_means = build_model_matrix(terms, frame.variables, len(frame)).mean(axis=0)
    row_indices = np.zeros(column_count - 1, dtype=int)
    column_indices = np.arange(1, column_count)
    centring = sparse.csr_array((column_means[1:], (row_indices, column_indices)), shape=shape)
    return priors, centring


def compute_column_sizes(group: GroupSpec, variables: VariableMap) -> np.ndarray:
    """Return the size of each column's numeric variable: its SD if the group has intercepts."""
    has_intercepts = any(not term.numerics for term in group.terms)
    sizes = []
    for term in group.terms:
        values = _multiply_numerics(term, variables)
        if has_intercepts and np.ptp(values):
            values = values - values.mean()
        sizes += [_compute_root_mean_square(values)] * len(term.columns)
    return np.array(sizes)


def build_default_sd_prior(preset: str, scaling: PriorScaling, column_size: float = 1) -> Prior:
    """Build the half Student t prior of a residual SD, or of the SD of a column's effects."""
    if preset == "brms":
        return Prior("student_t", (3, 0, scaling.brms_scale))
    prior_scale = GROUP_SD_SCALE * scaling.sd / column_size
    return Prior("student_t", (3, 0, _round_to_scale(prior_scale, prior_scale)))


def _multiply_numerics(term: Term, variables: VariableMap) -> np.ndarray:
    """Return the product of the term's numeric variables, or a single 1 if it has none."""
    return np.atleast_1d(np.prod([variables[key].key for key in term.numerics], axis=0))


def _compute_root_mean_square(values: np.ndarray) -> float:
    """Return the root mean square, or 1 for a column of zeros."""
    return float(np.sqrt(np.mean(values**2))) or 1.0


def _round_to_scale(value: float, prior_scale: float) -> float:
    """Round to the third significant digit of `prior_scale`, so that a printed prior is exact."""
    exponent = int(np.floor(np.log10(prior_scale)))
    return round(float(value), 2 - exponent)
