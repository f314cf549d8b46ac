"""The arguments of plots and reports that accept a model, one fit or several."""

from collections.abc import Mapping
from typing import Protocol

from stanirt.analysis.protocol import FitProtocol
from stanirt.core.errors import StanirtError
from stanirt.core.labels import LabelLike
from stanirt.spec.model_spec import ModelSpec

# `Mapping` is invariant in its key type, so the key is a type parameter.
type Fits[Name: LabelLike] = FitProtocol | Mapping[Name, FitProtocol]


class SupportsSpec(Protocol):
    """A model or a fit."""

    @property
    def spec(self) -> ModelSpec: ...


def to_named_fits[Name: LabelLike](fits: Fits[Name]) -> dict[LabelLike, FitProtocol]:
    """Return the fits by name. A single fit is named "model"."""
    entries = fits.items() if isinstance(fits, Mapping) else [("model", fits)]
    named_fits: dict[LabelLike, FitProtocol] = {}
    for name, fit in entries:
        if not isinstance(fit, FitProtocol):
            raise StanirtError(
                f"fits must be a Fit or a dict of Fit objects; got {type(fit).__name__}. "
                "A model's fit() method returns a Fit."
            )
        named_fits[name] = fit
    if not named_fits:
        raise StanirtError("fits is an empty dict. Pass a Fit, or a dict of at least one.")
    return named_fits
