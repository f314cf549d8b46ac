"""The methods of `Fit` that measure persons."""

import pandas as pd

from stanirt.analysis.scoring import curves, persons
from stanirt.api.calibration import Calibration, build_calibration
from stanirt.api.results.base import PosteriorMethods
from stanirt.data.scores import Counts


class PersonMethods(PosteriorMethods):
    """Trait estimates, scores and their precision."""

    def persons(self, *, interval: float = 0.95) -> pd.DataFrame:
        """Summarise the latent traits of the fitted persons.

        Parameters
        ----------
        interval : float, default 0.95
            The probability mass of the equal-tailed interval from ``lower`` to ``upper``.

        Returns
        -------
        pandas.DataFrame
            A row per person and trait, with the mean, SD and interval, and the number of
            ``answers`` that inform the trait.

        Examples
        --------
        >>> import stanirt as si
        >>> wide = si.datasets.verbal_aggression().iloc[:, 2:8]
        >>> fit = si.IRTree(wide, si.Tree.linear(["no", "perhaps", "yes"])).fit(seed=1)
        >>> fit.persons()["mean"].unstack("trait").shape
        (316, 2)
        """
        return persons.summarise_persons(self.posterior, interval)

    def plausible_values(self, n: int = 10, *, seed: int | None = None) -> pd.DataFrame:
        """Draw plausible values of the fitted persons' traits.

        Parameters
        ----------
        n : int, default 10
            The number of draws.
        seed : int, optional
            The seed of the random numbers. The default is the fit's seed.

        Returns
        -------
        pandas.DataFrame
            A row per person and trait. Each column is one joint posterior draw.
        """
        return persons.draw_plausible_values(self.posterior, n, self._resolve_seed(seed))

    def calibration(self) -> Calibration:
        """Extract what is needed to score new persons, without the person-level data.

        Returns
        -------
        Calibration
            The model with draws of its item and population parameters.
        """
        return build_calibration(self.posterior)

    def score(
        self,
        data: pd.DataFrame | Counts,
        *,
        trials: int | Counts | None = None,
        covariates: pd.DataFrame | None = None,
        seed: int = 0,
        interval: float = 0.95,
    ) -> pd.DataFrame:
        """Score new persons or students without refitting.

        Parameters
        ----------
        data : pandas.DataFrame, pandas.Series or list of int
            Responses in the layout of the fitted table, from which items may be absent. For a
            `StudentAbility`, the test scores.
        trials : int, pandas.Series or list of int, optional
            For a `StudentAbility` only, the number of questions.
        covariates : pandas.DataFrame, optional
            For a `StudentAbility` with a formula only, a row per student with the formula's
            columns. It is matched to the scores as the model's ``data`` is.
        seed : int, default 0
            The seed of the integration points. A score depends on it and on the person's own
            responses, but not on the other rows of `data`.
        interval : float, default 0.95
            The probability mass of the equal-tailed interval from ``lower`` to ``upper``.

        Returns
        -------
        pandas.DataFrame
            A table like that of `Fit.persons` or `Fit.ability`. It includes the uncertainty of
            the item and population parameters.

        Examples
        --------
        >>> import stanirt as si
        >>> wide = si.datasets.verbal_aggression().iloc[:, 2:8]
        >>> fit = si.IRTree(wide, si.Tree.linear(["no", "perhaps", "yes"])).fit(seed=1)
        >>> fit.score(wide.head(3)).shape
        (6, 5)
        """
        return self.calibration().score(
            data, trials=trials, covariates=covariates, seed=seed, interval=interval
        )

    def reliability(self) -> pd.Series:
        """Compute the empirical reliability of each trait.

        Returns
        -------
        pandas.Series
            The variance of the persons' posterior means, divided by the sum of that variance and
            their mean posterior variance.
        """
        return curves.compute_reliability(self.posterior)

    def information(self) -> pd.DataFrame:
        """Compute each item's Fisher information along each trait, at the posterior mean.

        Returns
        -------
        pandas.DataFrame
            A row per trait and grid value, and a column per item. A row's sum is the test
            information.
        """
        return curves.compute_item_information(self.posterior)
