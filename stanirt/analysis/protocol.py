"""The interface of a fit, for the packages that `Fit` itself imports."""

from collections.abc import Iterable
from typing import Literal, Protocol, runtime_checkable

import pandas as pd

from stanirt.analysis.criterion import Criterion
from stanirt.core.labels import LabelLike
from stanirt.posterior.posterior import Posterior
from stanirt.reference.posterior import StanPosterior
from stanirt.sampler.settings import Run
from stanirt.spec.model_spec import ModelSpec

type EffectScale = Literal["logit", "probability"]
type CheckName = Literal["categories", "scores", "items", "pairs", "persons", "moments"]
type PredictionKind = Literal["probability", "mean", "interval", "response"]


@runtime_checkable
class StanFitProtocol(Protocol):
    """What `compare` and `crosscheck` use of a `StanFit`."""

    stan_posterior: StanPosterior

    def loo(self, unit: str = ...) -> Criterion: ...

    def waic(self, unit: str = ...) -> Criterion: ...


@runtime_checkable
class FitProtocol(Protocol):
    """What `compare`, `crosscheck`, plots and reports use of a fit. `Fit` documents each method."""

    posterior: Posterior
    run: Run

    @property
    def spec(self) -> ModelSpec: ...

    def summary(self, variables: Iterable[str] | str | None = ...) -> pd.DataFrame: ...

    def diagnostics(self) -> pd.DataFrame: ...

    def loo(self, unit: str = ...) -> Criterion: ...

    def waic(self, unit: str = ...) -> Criterion: ...

    def node_effects(
        self, scale: EffectScale = ..., *, item: LabelLike | None = ..., interval: float = ...
    ) -> pd.DataFrame: ...

    def item_effects(
        self, scale: EffectScale = ..., *, node: LabelLike | None = ..., interval: float = ...
    ) -> pd.DataFrame: ...

    def coefficients(self) -> pd.DataFrame: ...

    def ability(self) -> pd.DataFrame: ...

    def persons(self) -> pd.DataFrame: ...

    def reliability(self) -> pd.Series: ...

    def information(self) -> pd.DataFrame: ...

    def predict(
        self, *, kind: PredictionKind | None = ..., seed: int | None = ..., interval: float = ...
    ) -> pd.DataFrame: ...

    def check(self, what: CheckName, *, seed: int | None = ...) -> pd.DataFrame: ...
