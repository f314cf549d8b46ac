"""The methods of `Fit` that predict responses."""

import pandas as pd
import xarray as xr

from stanirt.analysis.prediction import checks, predictions, replicates
from stanirt.analysis.protocol import CheckName, PredictionKind
from stanirt.api.results.inference import InferenceMethods
from stanirt.core.validation import validate_choice, validate_integer
from stanirt.data.conversion import convert_to_pandas
from stanirt.io import arviz_adapter
from stanirt.posterior.population import remove_groups
from stanirt.posterior.prior_draws import draw_from_priors


class PredictionMethods(InferenceMethods):
    """Predictions and predictive checks."""

    def predict(
        self,
        data: pd.DataFrame | None = None,
        *,
        kind: PredictionKind | None = None,
        group_effects: bool = True,
        draws: int | None = None,
        seed: int | None = None,
        interval: float = 0.95,
    ) -> pd.DataFrame:
        """Predict responses, on the scale of the data.

        Parameters
        ----------
        data : pandas.DataFrame, optional
            A table in the layout of the fitted one, which is the default. Its responses are not
            used. The effects of new persons and levels are drawn from their population. If an
            unnamed integer index identifies the persons, a row with a fitted person's label must
            agree with that person's data.
        kind : {"probability", "mean", "interval", "response"}, optional
            For item models, the ``"probability"`` of each category (the default), the same with
            a credible ``"interval"``, or the ``"mean"`` response with one. For other models, the
            ``"mean"`` response (the default) or a predictive ``"interval"``. For all models, one
            simulated ``"response"`` per draw.
        group_effects : bool, default True
            Whether to include the effects of persons and of every other grouping factor. If False,
            they are 0, and `data` needs no column that only they use.
        draws : int, optional
            The number of draws to use. The default is 100 for ``"response"``, at least 400 for an
            item model's ``"interval"`` and ``"mean"``, by the size of the data, and otherwise all.
            If the fit integrated the traits out, they are drawn on demand. All kinds but
            ``"response"`` then use at least 400, by the number of persons and the size of the data.
        seed : int, optional
            The seed of the random numbers. The default is the fit's seed.
        interval : float, default 0.95
            The probability mass of the equal-tailed interval from ``lower`` to ``upper``.

        Returns
        -------
        pandas.DataFrame
            A row per response or table row. The columns are the categories, the summary
            statistics or the draws, according to `kind`. An item model's ``"interval"`` has a row
            per response and category.

        Examples
        --------
        >>> import stanirt as si
        >>> wide = si.datasets.verbal_aggression().iloc[:, 2:8]
        >>> fit = si.IRTree(wide, si.Tree.linear(["no", "perhaps", "yes"])).fit(seed=1)
        >>> list(fit.predict(wide.head(3)).columns)
        ['no', 'perhaps', 'yes']
        """
        validate_choice("group_effects", group_effects, (True, False))
        posterior = self._thin_draws(draws, None)
        if not group_effects:
            posterior = remove_groups(posterior, self.spec.groups)
        seed = self._resolve_seed(seed)
        data = convert_to_pandas(data)
        return predictions.build_prediction_table(
            posterior, data, kind, seed, interval, may_thin=draws is None
        )

    def predictive_idata(
        self, *, prior: bool = True, prior_draws: int = 500, seed: int | None = None
    ) -> xr.DataTree:
        """Return `idata` with the predictive groups that ArviZ's checks need.

        The replicates condition on the same parameters as the log likelihood. An effect that
        belongs to one observation, such as a student's ability, is drawn from its population.

        Parameters
        ----------
        prior : bool, default True
            Whether to add ``prior`` and ``prior_predictive``, which requires proper priors.
        prior_draws : int, default 500
            The number of draws from the prior.
        seed : int, optional
            The seed of the random numbers. The default is the fit's seed.

        Returns
        -------
        xarray.DataTree
            The groups of `idata`, ``posterior_predictive`` and any prior groups.
        """
        datasets = self._build_datasets()
        seed = self._resolve_seed(seed)
        sources = {"posterior": replicates.redraw_marginalised_effects(self.posterior, seed)}
        if prior:
            draw_count = validate_integer("prior_draws", prior_draws, 1, 10**6)
            sources["prior"] = draw_from_priors(self.spec, draw_count, seed)
            datasets["prior"] = arviz_adapter.build_parameter_dataset(sources["prior"])
        for name, source in sources.items():
            responses = predictions.create_predictions(source, None, seed).draw_responses()
            dataset = arviz_adapter.build_predictive_dataset(source, responses)
            datasets[f"{name}_predictive"] = dataset
        return xr.DataTree.from_dict(datasets)

    def check(
        self,
        what: CheckName,
        *,
        draws: int | None = None,
        seed: int | None = None,
        interval: float = 0.95,
    ) -> pd.DataFrame:
        """Compare statistics of the data with their posterior predictive distribution.

        Parameters
        ----------
        what : {"categories", "scores", "items", "pairs", "persons", "moments"}
            For item models: category counts by item, counts by sum score, item-rest correlations,
            residual correlations of item pairs, or deviance by person. For other models,
            ``"moments"``, and for a `StudentAbility` also ``"scores"``. The replicates of
            ``"scores"`` are new persons from the population, with the fitted persons' covariates.
        draws : int, optional
            The number of replicates. The default is 100 to 4,000, by the size of the data.
        seed : int, optional
            The seed of the random numbers. The default is the fit's seed.
        interval : float, default 0.95
            The probability mass of the equal-tailed interval from ``lower`` to ``upper``.

        Returns
        -------
        pandas.DataFrame
            A row per statistic: the ``observed`` value, the ``replicated`` mean and interval, the
            ``p_value`` (the probability that a replicate is larger), and whether it is
            ``flagged`` at the 5% level after a Bonferroni correction for the number of rows.

        Examples
        --------
        >>> import stanirt as si
        >>> wide = si.datasets.verbal_aggression().iloc[:, 2:8]
        >>> fit = si.IRTree(wide, si.Tree.linear(["no", "perhaps", "yes"])).fit(seed=1)
        >>> list(fit.check("items").columns)
        ['observed', 'replicated', 'lower', 'upper', 'p_value', 'flagged']
        """
        posterior = self._thin_draws(draws, checks.choose_replicate_count(self.spec))
        return checks.CheckRunner(posterior, self._resolve_seed(seed), interval).run_check(what)
