"""The log density of the top-level priors at each draw, up to additive constants.

These are the priors of the coefficients, SDs and correlations. The distributions of group effects
and of pooled item parameters have estimated SDs, so they belong to the hierarchical likelihood.

The priors apply to the sampler's parameters, so this module inverts `Posterior.from_draws`.
"""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from stanirt.formula.terms import GroupSpec
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.reporting import compute_reference_ratios
from stanirt.posterior.slopes import compute_cell_slopes
from stanirt.priors.distributions import Prior
from stanirt.spec.dif import DifStructure
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.parameters import list_parameters


def list_prior_names(spec: ModelSpec) -> list[str]:
    """Return the names of the parameters that have a top-level prior."""
    return [parameter.name for parameter in list_parameters(spec) if parameter.priors]


def compute_log_priors(posterior: Posterior) -> dict[str, np.ndarray]:
    """Return the log prior of each parameter in `list_prior_names`, with one value per draw."""
    priors = posterior.spec.priors
    values = posterior.values
    log_priors = compute_coefficient_log_priors(posterior)
    for term in posterior.spec.population:
        if term.pooled_count:
            name = f"sd_{term.parameter}"
            log_priors[name] = _compute_sd_density(priors.sd[term.parameter][0], values[name])
    for group in posterior.spec.groups:
        sds = _recover_sds(posterior, group)
        densities = list(map(_compute_sd_density, priors.sd[group.name], sds, strict=True))
        log_priors[f"sd_{group.name}"] = np.sum(densities, axis=0)
        if group.has_correlations:
            (concentration,) = priors.cor[group.name].parameters
            log_priors[f"cor_{group.name}"] = _compute_lkj_density(posterior, group, concentration)
    if priors.sigma is not None:
        sigma = np.atleast_2d(values["sigma"])
        log_priors["sigma"] = _compute_sd_density(priors.sigma, sigma).sum(axis=0)
    return log_priors


def compute_coefficient_log_priors(posterior: Posterior) -> dict[str, np.ndarray]:
    """Return the part of `compute_log_priors` that belongs to the population coefficients."""
    priors = posterior.spec.priors
    free_values = _recover_free_coefficients(posterior)
    coefficients = np.concatenate(list(free_values.values()))
    centred = coefficients + priors.centring @ coefficients
    level_density = np.zeros(posterior.draw_count)
    for level in priors.common_levels:
        mean = coefficients[level.columns].mean(axis=0)
        level_density += level.prior.compute_log_density(mean)
        centred[level.columns] -= mean
    densities = np.array(list(map(Prior.compute_log_density, priors.b, centred, strict=True)))
    boundaries = np.cumsum([len(block) for block in free_values.values()])[:-1]
    blocks = zip(free_values, np.split(densities, boundaries), strict=True)
    log_priors = {name: block.sum(axis=0) for name, block in blocks}
    log_priors["b"] += level_density
    return log_priors


def build_free_basis(spec: ModelSpec, parameter: str) -> sparse.csr_array:
    """Return the matrix from the free values with a prior to the coefficients of `parameter`."""
    blocks = [
        sparse.eye_array(term.free_count)
        if term.basis is None
        else term.basis[:, : term.free_count - term.pooled_count]
        for term in spec.get_terms(parameter)
    ]
    return sparse.block_diag(blocks, format="csr")


def _recover_free_coefficients(posterior: Posterior) -> dict[str, np.ndarray]:
    """Return the coefficients to which `Priors.b` applies, by parameter."""
    spec = posterior.spec
    names = dict.fromkeys(term.parameter for term in spec.population)
    names.pop("discrimination", None)
    coefficients = {name: posterior.get_coefficients(name).astype(float) for name in names}
    for term in spec.get_terms("content_loading"):
        coefficients[term.parameter] /= posterior.trait_units[list(term.traits)]
    if spec.dif_structure and spec.dif_structure.free_shifts.size:
        _undo_linking(posterior, spec.dif_structure, coefficients)
    if (ratios := compute_reference_ratios(spec, posterior.values)) is not None:
        # The prior is in units of the sampled SD, and the draws in those of the reference's SD.
        columns, traits = spec.find_scaled_terms()
        coefficients["b"][columns] *= ratios[traits]
    return {
        name: _solve_least_squares(build_free_basis(spec, name), draws)
        for name, draws in coefficients.items()
    }


def _solve_least_squares(basis: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """Solve the normal equations, which are well conditioned for a nearly orthonormal basis."""
    return splu((basis.T @ basis).tocsc()).solve(basis.T @ values)


def _undo_linking(
    posterior: Posterior, structure: DifStructure, coefficients: dict[str, np.ndarray]
) -> None:
    """Invert `link_subpopulations` in place, by restoring the sampler's sum-to-zero constraints."""
    spec = posterior.spec
    effect_sets = list(map(structure.list_linked_sets, range(len(structure.is_informed))))
    shift_matrices = [structure.compute_shift_matrix(sets) for sets in effect_sets]
    # For a unit change in the level of each linked set: the change in the means, and in the DIF.
    mean_shifts = linalg.block_diag(*shift_matrices)
    dif_shifts = linalg.block_diag(*(structure.loadings @ matrix for matrix in shift_matrices))

    dif = coefficients["dif"]
    slopes = compute_cell_slopes(spec, posterior.values)[structure.cells]
    effect_shifts = np.einsum(
        "ets,gtl->gels", slopes, mean_shifts.reshape(len(effect_sets), slopes.shape[1], -1)
    ).reshape(*dif_shifts.shape, -1)

    # The sampled DIF is in the span of the basis, so it is orthogonal to these residuals.
    basis = build_free_basis(spec, "dif")
    constraints = dif_shifts - basis @ _solve_least_squares(basis, dif_shifts)
    jacobians = np.einsum("ei,ejs->sij", constraints, effect_shifts)
    violations = (constraints.T @ dif).T[:, :, None]
    levels = (np.linalg.pinv(jacobians, rtol=1e-8) @ violations)[:, :, 0].T
    dif -= np.einsum("els,ls->es", effect_shifts, levels)
    coefficients["b"][spec.find_subpopulation_columns().ravel()] += mean_shifts @ levels


def _recover_sds(posterior: Posterior, group: GroupSpec) -> np.ndarray:
    """Return the SDs in logits, as they were before the traits were scaled to unit variance."""
    spec = posterior.spec
    sds = posterior.values[f"sd_{group.name}"]
    if spec.unit_traits and group is spec.person_group:
        return sds * posterior.trait_units
    if spec.unit_traits and group.trait_loadings:
        return sds * posterior.compute_column_units(group)
    return sds


def _compute_sd_density(prior: Prior, sd: np.ndarray) -> np.ndarray:
    log_sd = np.log(sd, dtype=float)
    if prior.on_precision:
        return prior.compute_log_sd_density(log_sd) - log_sd
    return prior.compute_log_density(sd.astype(float))


def _compute_lkj_density(
    posterior: Posterior, group: GroupSpec, concentration: float
) -> np.ndarray:
    """Return the density of the correlation matrix, which is constant for lkj(1)."""
    if concentration == 1:
        return np.zeros(posterior.draw_count)
    correlations = posterior.get_correlation(group).transpose(2, 0, 1)
    return (concentration - 1) * np.linalg.slogdet(correlations).logabsdet
