"""The reparameterisation under which all parameters are approximately standard normal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from stanirt.core.batched_linalg import (
    build_block_diagonal,
    extract_diagonal_blocks,
    factor_cholesky,
)
from stanirt.design.approximation import GaussianApproximation
from stanirt.design.covariance import CovarianceParameters, standardise_covariances
from stanirt.design.design import Design, GroupLayout

# An eigendirection is rescaled only if its SD differs from the median SD by this factor.
MIN_SD_RATIO = 1.1
# A direction of the locations enters the low-rank coupling only if a shift of one posterior SD
# moves the main effects by this many conditional SDs.
MIN_MAIN_COUPLING = 0.3
# An entry of another group's coupling is retained only if it moves an effect by this many SDs.
MIN_OTHER_COUPLING = 1e-3
# A dense factor with this many entries is cheap in any model.
DENSE_ENTRY_BUDGET = 20_000
MAX_STEP_MULTIPLIER = 2.5


@dataclass(frozen=True)
class LocationTransform:
    """The map from the sampler's raw parameters to `location`.

    It first computes ``centre + scale * (raw + direction @ (stretch * (direction' @ raw)))``. For a
    group's effects, the result is a standard normal deviate, which is then mapped to the effects'
    conditional posterior given the group's covariance and the preceding locations. The last three
    fields define the Gaussian likelihood of that step, as in `GaussianApproximation`.
    """

    centre: np.ndarray
    scale: np.ndarray
    direction: np.ndarray  # locations by rescaled eigendirections
    stretch: np.ndarray  # each direction's relative SD, minus 1
    information: list[np.ndarray]  # for each group, terms by terms by levels
    precision_mean: np.ndarray
    coupling: sparse.csr_array


@dataclass(frozen=True)
class Preconditioner:
    """The data that define the reparameterisation of a joint kernel."""

    locations: LocationTransform
    covariance_centre: np.ndarray
    covariance_sqrt: np.ndarray
    main_information: np.ndarray
    main_precision_mean: np.ndarray
    coupling: tuple[np.ndarray | sparse.csr_array, ...]  # the coupling is these factors' product
    increment_scale: np.ndarray  # the approximate posterior SD of each threshold increment
    is_regular: bool  # whether the posterior is expected to be close to the approximation


class _Whitening(NamedTuple):
    """The fields of `LocationTransform` for one block of locations."""

    scale: np.ndarray
    direction: np.ndarray
    stretch: np.ndarray


def build_preconditioner(
    design: Design, approximation: GaussianApproximation, low_rank: bool
) -> Preconditioner:
    """Return the preconditioner that standardises `approximation`.

    Use `low_rank` for the grid layout, where a sparse coupling would cost more than the likelihood.
    """
    location = approximation.location
    precision_mean = approximation.precision_mean
    main_effect_count = len(precision_mean)
    coupling: tuple[np.ndarray, ...] = (approximation.coupling,)
    if low_rank:
        max_rank = max(2 * design.main_shape[0], DENSE_ENTRY_BUDGET // main_effect_count)
        left, right = _factor_coupling(approximation, max_rank)
        coupling = (left, right)
        # Preserve ``precision_mean - coupling @ location`` at the estimated location.
        conditional_precision_mean = precision_mean - approximation.coupling @ location
        precision_mean = conditional_precision_mean + left @ (right @ location)

    covariance_centre, covariance_sqrt = standardise_covariances(approximation.covariances)
    groups = list(zip(design.other_layouts, approximation.covariances, strict=False))
    locations = build_location_transform(
        location, approximation.precision, groups, len(design.frame)
    )
    if approximation.is_regular:
        block_sizes = [len(design.priors)]
        block_sizes += [layout.effect_count for layout in design.other_layouts]
        multipliers = _compute_step_multipliers(main_effect_count, np.array(block_sizes))
        locations = replace(locations, scale=np.repeat(multipliers, block_sizes) * locations.scale)
        multiplier = _compute_step_multipliers(main_effect_count, np.array(len(covariance_centre)))
        covariance_sqrt = multiplier * covariance_sqrt

    increments = design.increments
    increment_scale = increments.compute_values(location) / np.sqrt(increments.response_counts + 1)
    return Preconditioner(
        locations=locations,
        covariance_centre=covariance_centre,
        covariance_sqrt=covariance_sqrt,
        main_information=approximation.information,
        main_precision_mean=precision_mean,
        coupling=coupling,
        increment_scale=increment_scale,
        is_regular=approximation.is_regular,
    )


def build_location_transform(
    location: np.ndarray,
    precision: np.ndarray,
    groups: Sequence[tuple[GroupLayout, CovarianceParameters]],
    row_count: int,
) -> LocationTransform:
    """Return the transform for a Gaussian posterior with mean `location` and this `precision`.

    The effects of `groups` are the last entries of `location`.
    """
    location_count = len(location)
    # The low-rank correction should cost no more than the likelihood.
    entry_budget = max(row_count, DENSE_ENTRY_BUDGET)
    max_rank = max(10, entry_budget // max(location_count, 1))
    precision = precision.copy()
    centre = location.copy()
    precision_mean = np.zeros(location_count)
    coupling = np.zeros((location_count if groups else 0, location_count))
    information: list[np.ndarray] = []
    whitenings: list[_Whitening] = []

    # Condition each group on the preceding locations, with the following groups integrated out.
    end = location_count
    for layout, covariance in reversed(groups):
        start = end - layout.effect_count
        effects = slice(start, end)
        preceding = slice(start)
        group_precision = precision[effects, effects]
        regression = linalg.solve(group_precision, precision[effects, preceding], assume_a="pos")
        precision[preceding, preceding] -= precision[preceding, effects] @ regression

        level_precisions = extract_diagonal_blocks(group_precision, layout.term_count)
        block_precision = build_block_diagonal(level_precisions)
        coupling[effects, preceding] = _drop_weak_couplings(
            block_precision @ regression,
            group_precision.diagonal(),
            precision.diagonal()[preceding],
        )
        precision_mean[effects] = block_precision @ location[effects] + coupling[effects] @ location
        centre[effects] = 0
        information.insert(0, _subtract_prior_precision(level_precisions, covariance))
        deviate_precision = _compute_deviate_precision(group_precision, level_precisions)
        whitenings.insert(0, _build_whitening(deviate_precision, max_rank))
        end = start
    whitenings.insert(0, _build_whitening(precision[:end, :end], max_rank))

    direction = linalg.block_diag(*(whitening.direction for whitening in whitenings))
    stretch = np.concatenate([whitening.stretch for whitening in whitenings])
    if not len(stretch):
        # Stan's matrix product requires at least one column.
        direction = np.zeros((location_count, 1))
        stretch = np.zeros(1)
    return LocationTransform(
        centre=centre,
        scale=np.concatenate([whitening.scale for whitening in whitenings]),
        direction=direction,
        stretch=stretch,
        information=information,
        precision_mean=precision_mean,
        coupling=sparse.csr_array(coupling if groups else (location_count, location_count)),
    )


def _drop_weak_couplings(
    coupling: np.ndarray, effect_precisions: np.ndarray, location_precisions: np.ndarray
) -> np.ndarray:
    """Return `coupling` with zeros for entries that are negligible on the standardised scale."""
    strength = np.abs(coupling) / np.sqrt(np.outer(effect_precisions, location_precisions))
    return np.where(strength > MIN_OTHER_COUPLING, coupling, 0)


def _subtract_prior_precision(
    level_precisions: np.ndarray, covariance: CovarianceParameters
) -> np.ndarray:
    """Return each level's likelihood information, projected to be positive semidefinite."""
    differences = level_precisions - covariance.precision[:, :, None]
    eigenvalues, eigenvectors = np.linalg.eigh(differences.transpose(2, 0, 1))
    return np.einsum("nik,nk,njk->ijn", eigenvectors, np.maximum(eigenvalues, 0), eigenvectors)


def _compute_deviate_precision(
    group_precision: np.ndarray, level_precisions: np.ndarray
) -> np.ndarray:
    """Return the joint precision of a group's effects after each level is whitened separately.

    This is ``U^-1 group_precision U^-T``, where ``U U'`` is the block diagonal part. U is upper
    triangular because the Stan function eliminates the last term first.
    """
    reversed_factors = factor_cholesky(level_precisions[::-1, ::-1].copy())
    reversed_factors *= np.tri(len(level_precisions))[:, :, None]
    upper_factor = build_block_diagonal(reversed_factors[::-1, ::-1]).toarray()
    left_whitened = linalg.solve_triangular(upper_factor, group_precision)
    return linalg.solve_triangular(upper_factor, left_whitened.T)


def _build_whitening(precision: np.ndarray, max_rank: int) -> _Whitening:
    """Return a diagonal scaling, with a correction in the eigendirections that it fits worst."""
    scale = 1 / np.sqrt(precision.diagonal())
    scaled_precision = precision * np.outer(scale, scale)
    # By Gershgorin's theorem, all eigenvalues are then near 1, and no correction is needed.
    if np.abs(scaled_precision).sum(axis=1).max(initial=0) < MIN_SD_RATIO:
        return _Whitening(scale, np.zeros((len(scale), 0)), np.zeros(0))
    eigenvalues, eigenvectors = linalg.eigh(scaled_precision, driver="evd")
    sds = 1 / np.sqrt(np.maximum(eigenvalues, 1e-15))
    median_sd = np.median(sds)
    log_errors = np.abs(np.log(sds / median_sd))
    rank = min(max_rank, (log_errors > np.log(MIN_SD_RATIO)).sum())
    selected = np.argsort(-log_errors)[:rank]
    return _Whitening(scale * median_sd, eigenvectors[:, selected], sds[selected] / median_sd - 1)


def _factor_coupling(
    approximation: GaussianApproximation, max_rank: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the two factors of a low-rank approximation to the coupling.

    It retains the generalised eigenvectors along which the locations move the main effects most.
    """
    precision = approximation.precision
    eigenvalues, eigenvectors = linalg.eigh(approximation.explained_precision, precision)
    rank = np.clip((eigenvalues > MIN_MAIN_COUPLING**2).sum(), 1, max_rank)
    basis = eigenvectors[:, len(eigenvalues) - rank :]
    return approximation.coupling @ basis, basis.T @ precision


def _compute_step_multipliers(main_effect_count: int, block_sizes: np.ndarray) -> np.ndarray:
    """Return each parameter block's leapfrog step size, relative to that of the main effects.

    The energy error of the leapfrog integrator grows with the fourth power of each parameter's step
    size. These multipliers limit a block to a fifth of the main effects' error, so the adapted step
    size hardly decreases. The minimum block size keeps a small block's steps well below one SD.
    """
    max_error_ratios = main_effect_count / (5 * np.maximum(block_sizes, 8))
    return np.clip(max_error_ratios**0.25, 1, MAX_STEP_MULTIPLIER)
