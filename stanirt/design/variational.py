"""A fast variational fit, which yields a Gaussian approximation to the posterior.

The approximation determines only the sampler's preconditioner. Its errors reduce the sampler's
efficiency, but do not change the posterior.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from stanirt.core.numerics import scale_rows
from stanirt.design.approximation import GaussianApproximation
from stanirt.design.design import Design
from stanirt.design.regularity import is_regular, is_well_identified
from stanirt.design.solver import VariationalSolver
from stanirt.families.multi_path import MultiPath
from stanirt.formula.model_frame import ModelFrame

MAX_ITERATIONS = 40
# Further iterations only creep along the ridges on which the paths explain the same responses.
MAX_MULTI_PATH_ITERATIONS = 12
TOLERANCE = 0.1  # the step length at convergence, in posterior SDs
# The posterior SD of a log SD at which a separated effect's likelihood has a weight of 1/2.
HALF_WEIGHT_SD = 0.15


def fit_approximation(
    design: Design, check_deadline: Callable[[], object]
) -> GaussianApproximation:
    """Fit the approximation. `check_deadline` is called before each iteration, and may raise."""
    solver = VariationalSolver(design)
    approximation = _iterate_to_convergence(solver, check_deadline, use_residual_coupling=False)
    if design.family.is_normal:
        return approximation

    # The residual coupling is unreliable far from the optimum, so it is a second stage. It causes
    # divergences if the discriminations are weakly identified, so the stage is then discarded.
    is_multi_path = isinstance(design.family, MultiPath)
    has_scaled_traits = design.main_layout and design.has_trait_multipliers and not is_multi_path
    if has_scaled_traits and is_well_identified(design, solver.covariances[-1]):
        refined = _iterate_to_convergence(solver, check_deadline, use_residual_coupling=True)
        if all(is_well_identified(design, covariance) for covariance in refined.covariances):
            approximation = refined

    has_regular_posterior = not is_multi_path and is_regular(
        design, approximation.precision, approximation.covariances
    )
    approximation = replace(approximation, is_regular=has_regular_posterior)
    if design.main_layout is None:
        return approximation
    return _downweight_separated_effects(approximation, design, solver.main_matrix)


def _iterate_to_convergence(
    solver: VariationalSolver, check_deadline: Callable[[], object], *, use_residual_coupling: bool
) -> GaussianApproximation:
    is_multi_path = isinstance(solver.design.family, MultiPath)
    for _ in range(MAX_MULTI_PATH_ITERATIONS if is_multi_path else MAX_ITERATIONS):
        check_deadline()
        approximation, step_length = solver.run_iteration(use_residual_coupling)
        if step_length < TOLERANCE:
            break
    return approximation


def _downweight_separated_effects(
    approximation: GaussianApproximation, design: Design, main_matrix: sparse.csr_array
) -> GaussianApproximation:
    """Downweight the likelihood of main effects whose rows are all successes or all failures.

    Such a likelihood bounds the effect on one side only, so the effect's posterior widens with the
    group's SD. If that SD is uncertain, a Gaussian likelihood that bounds the effect on both sides
    would produce a funnel. A weight of 0 gives the non-centred parameterisation.
    """
    term_count, level_count = design.main_shape
    rows_by_effect = abs(main_matrix).T
    successes = rows_by_effect @ design.frame.outcome
    trials = rows_by_effect @ design.frame.trials
    effect_totals = ModelFrame({}, successes, trials, np.arange(len(trials)))
    is_bounded = (trials > 0) & (design.family.find_unbounded_directions(effect_totals) == 0)
    # Where another path explains the responses, the likelihood of an effect is flat.
    is_bounded &= not isinstance(design.family, MultiPath)

    log_sd_errors = approximation.covariances[-1].posterior_sds[:term_count]
    term_weights = 1 / (1 + (log_sd_errors / HALF_WEIGHT_SD) ** 3)
    weights = np.repeat(term_weights, level_count)
    weights[is_bounded] = 1
    root_weights = np.sqrt(weights).reshape(term_count, level_count)
    return replace(
        approximation,
        information=approximation.information * root_weights[:, None] * root_weights,
        precision_mean=approximation.precision_mean * weights,
        coupling=scale_rows(approximation.coupling, weights),
    )
