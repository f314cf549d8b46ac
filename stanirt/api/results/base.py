"""What every mixin of `Fit` can use."""

import xarray as xr

from stanirt.core.rng import resolve_seed
from stanirt.core.validation import validate_integer
from stanirt.posterior.posterior import Posterior
from stanirt.spec.model_spec import ModelSpec


class PosteriorMethods:
    """The base class of the mixins."""

    posterior: Posterior

    def _build_datasets(self) -> dict[str, xr.Dataset]:
        raise NotImplementedError

    @property
    def spec(self) -> ModelSpec:
        """The model's specification, which is internal and may change between releases."""
        return self.posterior.spec

    def _resolve_seed(self, seed: int | None) -> int:
        return self.posterior.seed if seed is None else resolve_seed(seed)

    def _thin_draws(self, draws: int | None, default: int | None) -> Posterior:
        max_draws = default if draws is None else validate_integer("draws", draws, 1, 10**9)
        return self.posterior if max_draws is None else self.posterior.thin_draws(max_draws)
