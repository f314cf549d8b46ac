"""The context and data of ``stan/reference/log_lik.stan`` and of the families' templates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from stanirt.families.multi_path import MultiPath
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.variables import get_factor
from stanirt.kernels.program import StanData
from stanirt.posterior.observations import find_unit_group
from stanirt.reference.arrays import to_indices
from stanirt.reference.groups import Group
from stanirt.reference.priors import PriorStatement, build_shared_prior
from stanirt.spec.model_spec import ModelSpec

type Pointwise = Literal["row", "sum", "response", "marginal", "prior_predictive"] | None

# The trapezoid rule in t, for the points SINH_SCALE * sinh(t). Their spacing is proportional to
# their distance from 0, so one rule suits a peak of any width that is within a few widths of 0.
SINH_SCALE = 0.01
# The half-width in t and the number of points. A marginal likelihood is evaluated at each draw, to
# 40 SDs. A prior predictive probability is evaluated once, and its prior may have heavy tails.
QUADRATURE_RULES = {"marginal": (9, 145), "prior_predictive": (18, 3601)}


@dataclass(frozen=True)
class Likelihood:
    """The family's template, and how ``log_lik`` is computed.

    Attributes
    ----------
    pointwise
        A response's log likelihood is that of its ``"row"``, the ``"sum"`` over its rows, that of
        the whole ``"response"``, ``"marginal"`` over its own effect in `integrated_group`, or
        ``"prior_predictive"``. These are the values of `Fit.loo`. It is None if a flat prior leaves
        them undefined.
    is_ragged
        Whether the items of an ordinal model differ in their numbers of steps.
    """

    template: str
    pointwise: Pointwise
    integrated_group: Group | None
    has_steps: bool
    is_ragged: bool
    has_cutpoints: bool
    has_abilities: bool
    has_sigma_levels: bool
    sigma_priors: list[PriorStatement]


def select_rows(spec: ModelSpec) -> ModelFrame:
    """Return the program's rows. An ordinal response is one row, whose steps differ only in b."""
    if not spec.family.is_ordinal:
        return spec.frame
    _, first_rows = np.unique(spec.frame.observation, return_index=True)
    return spec.frame.take(first_rows)


def build_likelihood(
    spec: ModelSpec, frame: ModelFrame, groups: Sequence[Group], data: StanData
) -> Likelihood:
    """Return the templates' context, and add their variables to `data`."""
    _add_responses(spec, frame, data)
    if spec.sigma_by:
        data["sigma_count"] = len(get_factor(frame.variables, spec.sigma_by).levels)
        data["sigma_level"] = to_indices(spec.get_sigma_indices(frame))
    sigma_prior = spec.priors.sigma

    unit_group = find_unit_group(spec, "response")
    response_count = int(frame.observation.max()) + 1
    pointwise: Pointwise = "row"
    if spec.pooling == "none":
        is_proper = all(prior.distribution != "flat" for prior in spec.priors.b)
        pointwise = "prior_predictive" if is_proper else None
    elif unit_group:
        pointwise = "marginal"
    elif spec.is_multi_path:
        pointwise = "response"
    elif response_count < len(frame):
        pointwise = "sum"
        data["response_count"] = response_count
        data["response"] = to_indices(frame.observation)
    if pointwise in QUADRATURE_RULES:
        _add_quadrature_rule(*QUADRATURE_RULES[pointwise], data)
    return Likelihood(
        template=f"reference/families/{spec.family.name}.stan",
        pointwise=pointwise,
        integrated_group=next((group for group in groups if group.source is unit_group), None),
        has_steps=spec.family.is_ordinal,
        is_ragged="item_step_count" in data,
        has_cutpoints=spec.family.has_ordered_thresholds,
        has_abilities=bool(spec.pooling),
        has_sigma_levels=bool(spec.sigma_by),
        sigma_priors=build_shared_prior("sigma", sigma_prior, data) if sigma_prior else [],
    )


def _add_responses(spec: ModelSpec, frame: ModelFrame, data: StanData) -> None:
    data["row_count"] = len(frame)
    if spec.family.is_ordinal:
        response_data = spec.response_data
        data["item_count"] = len(response_data.instrument.items)
        data["step_count"] = len(response_data.instrument.nodes)
        data["y"] = to_indices(response_data.responses.category)
        data["item"] = to_indices(response_data.responses.item.codes)
        has_step = response_data.instrument.threshold_indices >= 0
        if not has_step.all():
            data["item_step_count"] = has_step.sum(axis=0)
    elif isinstance(spec.family, MultiPath):
        paths = spec.family.outcome_paths
        data["category_count"], _, data["tree_size"] = paths.shape
        data["response_count"] = len(frame) // paths.shape[2]
        data["y"] = to_indices(frame.outcome[:: paths.shape[2]].astype(int))
        data["path_count"] = np.isfinite(paths).any(axis=2).sum(axis=1)
        data["path"] = np.nan_to_num(paths, nan=-1).astype(int)
    else:
        data["y"] = frame.outcome.astype(float if spec.family.is_normal else int)
    if spec.family.has_trials:
        data["trials"] = frame.trials.astype(int)


def _add_quadrature_rule(half_width: float, point_count: int, data: StanData) -> None:
    grid, step = np.linspace(-half_width, half_width, point_count, retstep=True)
    data["point_count"] = point_count
    data["point"] = SINH_SCALE * np.sinh(grid)
    data["log_weight"] = np.log(step * SINH_SCALE * np.cosh(grid))
