"""The posterior's variables: each `ParameterSpec` with access to its draws."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit

from stanirt.formula.terms import GroupSpec
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.predictor import PosteriorPredictor
from stanirt.spec.parameters import ParameterSpec, list_parameters


@dataclass(frozen=True)
class PosteriorVariable:
    """A parameter and its draws, which lie on the last axis."""

    parameter: ParameterSpec
    select_draws: Callable[[np.ndarray], np.ndarray]  # at indices of the first dimension
    stored_draws: np.ndarray | None  # None if the draws are computed on demand


def get_variables(posterior: Posterior) -> dict[str, PosteriorVariable]:
    """Return the variables by name, in the order of `list_parameters`."""
    return {
        parameter.name: _build_variable(posterior, parameter)
        for parameter in list_parameters(posterior.spec)
    }


def _build_variable(posterior: Posterior, parameter: ParameterSpec) -> PosteriorVariable:
    # Partial functions, unlike closures, can be pickled with a lazy array of ``fit.idata``.
    if parameter.kind == "derived":
        return PosteriorVariable(parameter, partial(_compute_abilities, posterior), None)
    if parameter.kind == "effect" and parameter.group:
        effects = posterior.reported_values.get(parameter.name)
        stored_draws = None if effects is None else effects.swapaxes(0, 1)
        select_draws = partial(_select_effects, posterior, parameter.group)
        return PosteriorVariable(parameter, select_draws, stored_draws)
    draws = posterior.reported_values[parameter.name]
    return PosteriorVariable(parameter, draws.__getitem__, draws)


def _select_effects(posterior: Posterior, group: GroupSpec, levels: np.ndarray) -> np.ndarray:
    return posterior.get_reported_effects(group, levels).swapaxes(0, 1)


def _compute_abilities(posterior: Posterior, students: np.ndarray) -> np.ndarray:
    """Return each student's probability of a correct response, as students by draws."""
    spec = posterior.spec
    frame = spec.frame.take(students)
    group = spec.person_group
    excluded_groups = (group,) if group else ()
    row_predictor = PosteriorPredictor(posterior, frame, excluded_groups=excluded_groups)
    predictor, _ = row_predictor.compute_components(slice(None))
    deviation = posterior.get_effects(group, students)[0] if group else None
    return expit(predictor.compute_eta(deviation))
