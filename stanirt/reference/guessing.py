"""The context and data of ``stan/reference/guessing.stan``."""

from dataclasses import dataclass

from stanirt.formula.model_frame import ModelFrame
from stanirt.kernels.program import StanData
from stanirt.reference.arrays import build_matrix, find_row_columns, to_dense
from stanirt.reference.priors import PriorStatement, build_shared_prior
from stanirt.reference.traits import get_shared_prior
from stanirt.spec.model_spec import ModelSpec


@dataclass(frozen=True)
class Guessing:
    """The priors of the mean and of the SD of the guessing probabilities' logits."""

    mean_priors: list[PriorStatement]
    sd_priors: list[PriorStatement]


def build_guessing(spec: ModelSpec, frame: ModelFrame, data: StanData) -> Guessing | None:
    """Return the context, or None for a model without guessing. Add its variables to `data`."""
    terms = spec.get_terms("guessing")
    if not terms:
        return None
    data["guessing_count"] = len(terms[0].columns)
    data["guessing_term"] = find_row_columns(build_matrix(terms, frame))
    data["guessing_basis"] = to_dense(terms[0].basis)[:, 1:]
    return Guessing(
        build_shared_prior("guessing_level", get_shared_prior(spec, "guessing"), data),
        build_shared_prior("sd_guessing", get_shared_prior(spec, "sd_guessing"), data),
    )
