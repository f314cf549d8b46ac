"""R statements that convert brms's draws to the parameters that stanirt reports.

They repeat `stanirt.posterior.reporting` and `stanirt.posterior.dif_linking` for the matrix
``reported``, whose columns already have stanirt's names.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from stanirt.formula.terms import GroupSpec, get_column_labels
from stanirt.posterior.dif_linking import MAX_DEVIATION
from stanirt.posterior.identifiers import format_parameter_name
from stanirt.posterior.posterior import find_unit_traits
from stanirt.posterior.reporting import compute_subpopulation_shares
from stanirt.r.identifiers import format_numeric_vector, format_string_vector
from stanirt.spec.dif import DifStructure
from stanirt.spec.model_spec import ModelSpec


def format_coefficient_transform(spec: ModelSpec) -> Iterator[str]:
    """Yield the conversion of the centred terms' coefficients."""
    if spec.coefficient_basis is None:
        return
    basis = spec.coefficient_basis.toarray()
    is_changed = basis != np.eye(len(basis))
    is_involved = is_changed.any(axis=0) | is_changed.any(axis=1)
    labels = np.array(get_column_labels(spec.get_terms("b")), dtype=object)
    draws = _select_draws("b", labels[is_involved])
    matrix = _format_transposed(basis[np.ix_(is_involved, is_involved)])
    yield "# From centred covariates to the covariates as given."
    yield f"{draws} <- {draws} %*% {matrix}"


def format_covariance_transform(group: GroupSpec) -> Iterator[str]:
    """Yield the conversion of the SDs and correlations of a group's centred terms."""
    if group.basis is None:
        return
    blocks = np.repeat(range(len(group.block_sizes)), group.block_sizes)
    pairs = np.argwhere(np.triu(blocks[:, None] == blocks, 1))
    columns = group.columns
    names = [format_parameter_name(f"sd_{group.name}", (column,)) for column in columns]
    for i, j in pairs:
        names.append(format_parameter_name(f"cor_{group.name}", (columns[i], columns[j])))
    draws = f"reported[, {format_string_vector(names)}]"
    size = len(columns)
    yield "# From centred varying slopes to the covariates as given."
    yield f"pairs <- t({_format_transposed(pairs + 1)})"
    yield f"basis <- t({_format_transposed(group.basis)})"
    yield f"{draws} <- t(apply({draws}, 1, function(x) {{"
    yield f"  cor <- diag({size})"
    yield f"  cor[pairs] <- cor[pairs[, 2:1, drop = FALSE]] <- x[-(1:{size})]"
    yield f"  covariance <- basis %*% (outer(x[1:{size}], x[1:{size}]) * cor) %*% t(basis)"
    yield "  c(sqrt(diag(covariance)), cov2cor(covariance)[pairs])"
    yield "}))"


def format_unit_transform(
    spec: ModelSpec, group: GroupSpec, trait_sd_names: list[str]
) -> Iterator[str]:
    """Yield the conversion of a trait group's SDs from logits to the units of their traits."""
    for column, trait in zip(group.columns, find_unit_traits(spec, group), strict=True):
        if trait >= 0:
            sd = _select_draws(f"sd_{group.name}", [column])
            yield f"{sd} <- {sd} / draws[, {format_string_vector([trait_sd_names[trait]])}]"


def format_reference_sd_transform(spec: ModelSpec) -> Iterator[str]:
    """Yield the conversion of the traits' SDs, for a model without discriminations."""
    shares = compute_subpopulation_shares(spec)
    if shares is None:
        return
    assert spec.person_group is not None
    sds = _select_draws(f"sd_{spec.person_group.name}", spec.person_group.columns)
    ratios = _select_draws("sd_ratio", get_column_labels(spec.get_terms("sd_ratio")))
    yield "# From the geometric mean of the groups' SDs to the reference group's SD."
    yield f"{sds} <- {sds} * exp(-log(cbind({ratios})) %*% {_format_transposed(shares)})"


def format_dif_linking(spec: ModelSpec, structure: DifStructure) -> Iterator[str]:
    """Yield the linking of each subpopulation, for a model without discriminations."""
    if not structure.free_shifts.size:
        return
    b_labels = np.array(get_column_labels(spec.get_terms("b")), dtype=object)
    dif_labels = np.array(get_column_labels(spec.get_terms("dif")), dtype=object)
    dif_labels = dif_labels.reshape(structure.is_informed.shape)
    yield "# Move the items' common DIF, without outliers, into the trait means."
    yield f"skipped_mean <- function(x) mean(x[abs(x - median(x)) <= {MAX_DEVIATION} * mad(x)])"
    for subpopulation, columns in enumerate(spec.find_subpopulation_columns()):
        labels = dif_labels[subpopulation]
        effect_sets = structure.list_linked_sets(subpopulation)
        if not effect_sets:
            continue
        levels = ", ".join(
            f"apply(cbind({_select_draws('dif', labels[effects])}), 1, skipped_mean)"
            for effects in effect_sets
        )
        shift_matrix = _format_transposed(structure.compute_shift_matrix(effect_sets))
        yield f"shifts <- cbind({levels}) %*% {shift_matrix}"
        dif = _select_draws("dif", labels)
        yield f"{dif} <- {dif} - shifts %*% {_format_transposed(structure.loadings)}"
        means = _select_draws("b", b_labels[columns])
        yield f"{means} <- {means} + shifts"


def _select_draws(parameter: str, labels: Iterable[str]) -> str:
    names = [format_parameter_name(parameter, (label,)) for label in labels]
    return f"reported[, {format_string_vector(names)}]"


def _format_transposed(matrix: np.ndarray) -> str:
    """R fills a matrix by column, so the row-major values give the transpose."""
    return f"matrix({format_numeric_vector(matrix)}, {matrix.shape[1]})"
