"""The data of ``stan/marginal/binomial.stan``, and the decoding of its output."""

from functools import partial

import numpy as np
from scipy.special import logit

from stanirt.core.indexing import find_unique_rows
from stanirt.design.design import GroupLayout, build_group_layout
from stanirt.kernels.decoding import decode_covariances
from stanirt.kernels.program import Draws, Program, StanData, StanOutput
from stanirt.kernels.stan_data import build_prior_data
from stanirt.spec.model_spec import ModelSpec

# Up to this many trials, one Newton iteration from the empirical logit centres the quadrature.
MAX_SINGLE_ITERATION_TRIALS = 30


def build_binomial_program(spec: ModelSpec) -> Program:
    """Return the program that integrates out one ability per binomial score."""
    frame = spec.frame.take(spec.frame.trials > 0)
    student_count = len(frame)
    unique_indices, inverse_indices = find_unique_rows([frame.outcome, frame.trials], student_count)
    successes = frame.outcome[unique_indices]
    trials = frame.trials[unique_indices]
    student_counts = np.bincount(inverse_indices)

    # The empirical logit, with the Haldane-Anscombe correction, and its mean sampling variance.
    proportions = (successes + 0.5) / (trials + 1)
    empirical_logits = logit(proportions)
    variances = 1 / ((trials + 1) * proportions * (1 - proportions))
    sampling_variance = np.average(variances, weights=student_counts)
    # The pooled proportion has the same correction, divided among the students.
    corrected_proportions = (successes + 0.5 / student_count) / (trials + 1 / student_count)
    pooled_proportion = np.average(corrected_proportions, weights=student_counts)

    priors = spec.priors
    layout = build_group_layout(spec, spec.groups[0])
    sd, log_sd_error = _estimate_ability_sd(empirical_logits, student_counts, sampling_variance)
    _, prior_mean, prior_scale = priors.b[0].student_t_parameters
    data = build_prior_data(priors, [layout], np.log([sd]), np.array([[log_sd_error]]))
    data |= _build_quadrature_data(empirical_logits, trials.max(), student_count)
    data |= {
        "pattern_count": len(unique_indices),
        "successes": successes,
        "trials": trials,
        "student_counts": student_counts,
        "pooled_logit": logit(pooled_proportion),
        "sampling_variance": sampling_variance,
        "b_mean": prior_mean,
        "b_precision": prior_scale**-2,
    }
    return Program(
        name="integrated_binomial",
        data=data,
        decode=partial(_decode_output, layout),
        parameter_count=2,
        is_regular=False,
        metric="dense_e",
        significant_digits=10,
    )


def _estimate_ability_sd(
    empirical_logits: np.ndarray, student_counts: np.ndarray, sampling_variance: float
) -> tuple[float, float]:
    """Return a method-of-moments estimate of the SD, and the standard error of its log.

    They only standardise the parameter; warm-up adapts the metric to its actual scale.
    """
    student_count = student_counts.sum()
    total_variance = np.cov(empirical_logits, fweights=student_counts, ddof=0)
    min_variance = sampling_variance / np.sqrt(student_count)
    sd = np.sqrt(max(total_variance - sampling_variance / 2, min_variance))
    log_sd_error = (1 + sampling_variance / sd**2) / np.sqrt(2 * student_count)
    return sd, min(1, log_sd_error)


def _build_quadrature_data(
    empirical_logits: np.ndarray, max_trials: float, student_count: int
) -> StanData:
    if max_trials <= MAX_SINGLE_ITERATION_TRIALS:
        iteration_count = 1
        initial_mode = empirical_logits
    else:
        iteration_count = int(np.log(max_trials)) + 5
        initial_mode = np.zeros(len(empirical_logits))
    return {
        "point_count": 6 * int(np.log10(max_trials * student_count)) + 33,
        "newton_iteration_count": iteration_count,
        "initial_mode": initial_mode,
    }


def _decode_output(layout: GroupLayout, output: StanOutput) -> Draws:
    draws = Draws(output["b"])
    decode_covariances(output, [layout], draws)
    return draws
