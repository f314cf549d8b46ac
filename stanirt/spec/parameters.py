"""The parameters of a model: their names, dimensions, priors and dependencies."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.core.labels import to_label_array
from stanirt.formula.parser import strip_backticks
from stanirt.formula.terms import GroupSpec, get_column_labels
from stanirt.formula.variables import get_factor
from stanirt.priors.distributions import Prior
from stanirt.spec.model_spec import ModelSpec

type ParameterKind = Literal["coefficient", "sd", "correlation", "sigma", "effect", "derived"]

# A dimension must not have the name of a variable or of another dimension, including those that
# ArviZ adds when it stacks, summarises or plots draws.
RESERVED_NAMES = re.compile(
    r"chain|draw|term|b|sigma|ability|dif|discrimination|guessing|content_loading|"
    r"(sd|cor|r)_.*|.*_term(_2)?|"
    r"sample|group|model|label|column|summary"
)


@dataclass(frozen=True, eq=False)
class ParameterSpec:
    """One variable of the posterior.

    Attributes
    ----------
    name
        The name in ``fit.idata`` and ``fit.summary()``, unique within the model.
    kind
        The parameter's function in the model. A ``"derived"`` one is a function of the others.
    coordinates
        The labels along each dimension.
    priors
        One prior per free value, or one for a whole correlation matrix or for every ``sigma``.
        Values whose distribution depends on `parents` have none.
    parents
        The names of the parameters on which its distribution depends.
    group
        The grouping factor to which an SD, correlation or effect belongs.
    reported_mask
        The entries that tables list, if some are fixed or duplicates. None means all.
    """

    name: str
    kind: ParameterKind
    coordinates: dict[str, np.ndarray]
    priors: tuple[Prior, ...] = ()
    parents: tuple[str, ...] = ()
    group: GroupSpec | None = None
    reported_mask: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.coordinates.values()))

    @property
    def is_per_level(self) -> bool:
        """Whether the first dimension runs over the levels of a group, such as persons."""
        return self.kind in ("effect", "derived")

    @property
    def is_reported(self) -> np.ndarray:
        """A mask of the entries that tables list."""
        return np.ones(self.shape, bool) if self.reported_mask is None else self.reported_mask


def escape_name(name: str) -> str:
    """Replace slashes, which netCDF and DataTree interpret as path separators."""
    return name.replace("/", "\N{DIVISION SLASH}")


def list_parameters(spec: ModelSpec) -> list[ParameterSpec]:
    """Return the coefficients, then the SDs and correlations, then the effects of each level."""
    parameters = list(_list_coefficients(spec))
    for group in spec.groups:
        parameters += _list_covariance_parameters(spec, group)
    if spec.priors.sigma is not None:
        parameters.append(_build_sigma(spec, spec.priors.sigma))
    parameters += [_build_effects(spec, group) for group in spec.groups]
    if spec.pooling:
        students = {"student": spec.regression_data.row_labels}
        parameters.append(ParameterSpec("ability", "derived", students))
    return parameters


def validate_unique_names(spec: ModelSpec) -> None:
    """Reject a grouping factor whose name makes a parameter or a dimension collide."""
    parameters = list_parameters(spec)
    name_counts = Counter(parameter.name for parameter in parameters)
    population_dimensions = {
        dimension
        for parameter in parameters
        if parameter.kind == "coefficient"
        for dimension in parameter.coordinates
    }
    for parameter in parameters:
        if parameter.group is None:
            continue
        conflicts = [name for name in parameter.coordinates if name in population_dimensions]
        if name_counts[parameter.name] > 1:
            conflicts.insert(0, parameter.name)
        if conflicts:
            raise StanirtError(
                f"The grouping factor {format_value(parameter.group.name)} requires the name "
                f"{conflicts[0]}, which this model already uses. Rename the column."
            )


def _list_coefficients(spec: ModelSpec) -> Iterator[ParameterSpec]:
    offset = 0
    for name in dict.fromkeys(term.parameter for term in spec.population):
        terms = spec.get_terms(name)
        dimension = "term" if name == "b" else f"{name}_term"
        coordinates = {dimension: np.array(get_column_labels(terms), dtype=object)}
        pooled_count = sum(term.pooled_count for term in terms)
        prior_count = sum(term.free_count for term in terms) - pooled_count
        priors = spec.priors.b[offset : offset + prior_count]
        offset += prior_count
        parents = (f"sd_{name}",) if pooled_count else ()
        yield ParameterSpec(name, "coefficient", coordinates, priors, parents)
        if pooled_count:
            yield ParameterSpec(f"sd_{name}", "sd", {}, spec.priors.sd[name])


def _list_covariance_parameters(spec: ModelSpec, group: GroupSpec) -> Iterator[ParameterSpec]:
    ((dimension, labels),) = _build_term_coordinates(group).items()
    is_estimated = np.ones(len(labels), dtype=bool)
    if group is spec.person_group:
        is_estimated[list(spec.unit_traits)] = False
    yield ParameterSpec(
        f"sd_{group.name}",
        "sd",
        {dimension: labels},
        spec.priors.sd[group.name],
        group=group,
        reported_mask=is_estimated,
    )
    if group.has_correlations:
        block = np.repeat(np.arange(len(group.block_sizes)), group.block_sizes)
        yield ParameterSpec(
            f"cor_{group.name}",
            "correlation",
            {dimension: labels, f"{dimension}_2": labels},
            (spec.priors.cor[group.name],),
            group=group,
            reported_mask=np.triu(block[:, None] == block, 1),
        )


def _build_sigma(spec: ModelSpec, prior: Prior) -> ParameterSpec:
    coordinates = {}
    if key := spec.sigma_by:
        dimension = _get_level_dimension(strip_backticks(key.removeprefix("|")))
        coordinates[dimension] = to_label_array(get_factor(spec.frame.variables, key).levels)
    return ParameterSpec("sigma", "sigma", coordinates, (prior,))


def _build_effects(spec: ModelSpec, group: GroupSpec) -> ParameterSpec:
    levels = {_get_level_dimension(group.name): to_label_array(spec.get_levels(group))}
    prefixes = ("sd", "cor") if group.has_correlations else ("sd",)
    return ParameterSpec(
        f"r_{group.name}",
        "effect",
        levels | _build_term_coordinates(group),
        parents=tuple(f"{prefix}_{group.name}" for prefix in prefixes),
        group=group,
    )


def _build_term_coordinates(group: GroupSpec) -> dict[str, np.ndarray]:
    return {escape_name(f"{group.name}_term"): np.array(group.columns, dtype=object)}


def _get_level_dimension(factor_name: str) -> str:
    is_reserved = RESERVED_NAMES.fullmatch(factor_name)
    return escape_name(f"level_of_{factor_name}" if is_reserved else factor_name)
