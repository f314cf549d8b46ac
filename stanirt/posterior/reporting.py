"""Conversion between the parameters of centred terms and those on the user's scale.

`Posterior.values` and every computation use the former. Summaries, ``idata``, saved files and the
parameters of a simulation use the latter.
"""

import operator
from collections.abc import Callable, Mapping

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from stanirt.formula.terms import get_column_traits
from stanirt.spec.model_spec import ModelSpec


def to_reported(spec: ModelSpec, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the draws on the user's scale. Arrays that do not change are not copied."""
    return _rescale_deviations(spec, _transform_values(spec, values, operator.matmul), 1)


def to_centred(spec: ModelSpec, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Invert `to_reported`."""

    def solve(basis: sparse.csr_array, draws: np.ndarray) -> np.ndarray:
        return spsolve(basis, draws.astype(float)).reshape(draws.shape)

    return _transform_values(spec, _rescale_deviations(spec, values, -1), solve)


def to_reported_effects(
    spec: ModelSpec, values: Mapping[str, np.ndarray], effects: np.ndarray
) -> np.ndarray:
    """Return some persons' `effects` on the user's scale."""
    assert spec.person_group is not None
    name = f"r_{spec.person_group.name}"
    return _rescale_deviations(spec, {**values, name: effects}, 1)[name]


def compute_subpopulation_shares(spec: ModelSpec) -> np.ndarray | None:
    """Return the means subtracted from centred SD ratio terms, as traits by columns, or None."""
    terms = spec.get_terms("sd_ratio")
    means = [
        (term.uncentred.coding - term.coding).toarray().max(axis=0)
        for term in terms
        if term.uncentred
    ]
    if not means:
        return None
    traits = get_column_traits(terms)
    return np.concatenate(means) * (traits == np.arange(traits.max() + 1)[:, None])


def compute_reference_ratios(
    spec: ModelSpec, values: Mapping[str, np.ndarray]
) -> np.ndarray | None:
    """Return the reference subpopulation's SDs relative to the sampled SDs, as traits by draws.

    The result is None if they are the same parameters.
    """
    shares = compute_subpopulation_shares(spec)
    return None if shares is None else np.exp(-shares @ np.log(values["sd_ratio"]))


def _rescale_deviations(
    spec: ModelSpec, values: Mapping[str, np.ndarray], exponent: int
) -> dict[str, np.ndarray]:
    """Multiply the persons' SDs and effects by a power of `compute_reference_ratios`."""
    result = dict(values)
    ratios = compute_reference_ratios(spec, values)
    if ratios is not None:
        assert spec.person_group is not None
        name = spec.person_group.name
        sds = result[f"sd_{name}"] = values[f"sd_{name}"] * ratios**exponent
        if exponent == 1:
            sds[list(spec.unit_traits)] = 1  # without rounding error
        if (effects := values.get(f"r_{name}")) is not None:
            result[f"r_{name}"] = effects * (ratios[:, None] ** exponent).astype(effects.dtype)
    return result


def _transform_values(
    spec: ModelSpec,
    values: Mapping[str, np.ndarray],
    apply_basis: Callable[[sparse.csr_array, np.ndarray], np.ndarray],
) -> dict[str, np.ndarray]:
    result = dict(values)
    if spec.coefficient_basis is not None:
        result["b"] = apply_basis(spec.coefficient_basis, values["b"])
    for group in spec.groups:
        if group.basis is None:
            continue
        matrix = apply_basis(sparse.csr_array(group.basis), np.eye(len(group.basis)))
        sd = values[f"sd_{group.name}"]
        covariance = values[f"cor_{group.name}"] * sd[:, None] * sd[None]
        covariance = np.einsum("ik,kls,jl->ijs", matrix, covariance, matrix, optimize=True)
        sd = np.sqrt(np.einsum("iis->is", covariance))
        sd_products = sd[:, None] * sd[None]
        identity = np.eye(len(sd))[:, :, None] * np.ones(sd.shape[1])
        result[f"sd_{group.name}"] = sd
        result[f"cor_{group.name}"] = np.divide(
            covariance, sd_products, out=identity, where=sd_products > 0
        )
        if (effects := values.get(f"r_{group.name}")) is not None:
            result[f"r_{group.name}"] = np.tensordot(matrix, effects, 1)
    return result
