"""The methods of `Fit` that test hypotheses, and show covariate effects and prior sensitivity."""

from collections.abc import Iterable, Mapping

import pandas as pd

from stanirt.analysis.inference.conditional_effects import EffectKind, compute_conditional_effects
from stanirt.analysis.inference.hypotheses import evaluate_hypotheses
from stanirt.analysis.inference.sensitivity import compute_prior_sensitivity
from stanirt.api.results.base import PosteriorMethods


class InferenceMethods(PosteriorMethods):
    """Hypotheses, conditional effects and prior sensitivity."""

    def hypothesis(
        self, hypothesis: str | Iterable[str], *, interval: float = 0.95
    ) -> pd.DataFrame:
        """Compute the evidence for inequalities and equalities among the parameters.

        Parameters
        ----------
        hypothesis : str or list of str
            Two expressions joined by ``<``, ``>`` or ``=``, such as ``"b[x] > 2 * b[z]"``. They
            consist of the row names of `Fit.summary`, numbers, ``+ - * / ^`` and functions such as
            ``exp`` and ``abs``. An equality must be linear, and its parameters need proper priors.
        interval : float, default 0.95
            The probability mass of the equal-tailed interval from ``lower`` to ``upper``.

        Returns
        -------
        pandas.DataFrame
            A row per hypothesis, with the mean, SD and interval of the left side minus the right.
            For an inequality, ``probability`` is the share of draws in which it holds, and
            ``evidence_ratio`` is the odds of that. For an equality, ``evidence_ratio`` is the
            Savage-Dickey Bayes factor in its favour, and ``probability`` assumes prior odds of 1.
            ``relative_error`` is the Monte Carlo standard error of the log ratio. If ``is_bound``,
            the equality is too far in the posterior's tail, and both figures are upper bounds.

        References
        ----------
        Dickey, J. M. and Lientz, B. P. (1970). The weighted likelihood ratio, sharp hypotheses
        about chances, the order of a Markov chain. *Annals of Mathematical Statistics*, 41(1),
        214-226.

        Chen, M.-H. (1994). Importance-weighted marginal Bayesian posterior density estimation.
        *Journal of the American Statistical Association*, 89(427), 818-824.

        Loader, C. R. (1996). Local likelihood density estimation. *Annals of Statistics*, 24(4),
        1602-1618.

        Examples
        --------
        >>> import stanirt as si
        >>> fit = si.StudentAbility([9, 8, 10, 7, 9, 6], trials=10).fit(seed=1)
        >>> table = fit.hypothesis(["b[Intercept] > 0", "b[Intercept] = 0"])
        >>> (table["evidence_ratio"] > 1).tolist()
        [True, False]
        """
        return evaluate_hypotheses(self.posterior, hypothesis, interval)

    def conditional_effects(
        self,
        name: str,
        *,
        kind: EffectKind | None = None,
        conditions: Mapping[str, object] | None = None,
        contrasts: bool = False,
        draws: int | None = None,
        interval: float = 0.95,
    ) -> pd.DataFrame:
        """Summarise the traits or the responses along a covariate or an interaction.

        The effects of persons and other groups are 0, but those of items are kept. An item model's
        responses are averaged over the items of each scale, with reverse-keyed items reversed,
        unless `name` or `conditions` has ``"item"``.

        Parameters
        ----------
        name : str
            A column of the data, or several joined by colons, such as ``"age:gender"``. A factor
            takes each level. A numeric column takes 25 values over its range if it is the first,
            and otherwise its mean and one SD to either side.
        kind : {"trait", "probability", "mean"}, optional
            The mean of each latent ``"trait"``, the ``"probability"`` of each category, or the
            ``"mean"`` response. The default is the first of these that applies.
        conditions : dict, optional
            By column, the values to use: a list for one in `name`, and one value for any other.
            By default, other numeric columns are at their means and other factors at their
            reference levels.
        contrasts : bool, default False
            Whether to summarise the difference between each pair of values of the last column in
            `name`. If that is numeric, its default values are the mean and one SD to either side.
        draws : int, optional
            The number of draws to use. The default is all.
        interval : float, default 0.95
            The probability mass of the equal-tailed interval from ``lower`` to ``upper``.

        Returns
        -------
        pandas.DataFrame
            A row per value and trait, scale or category, with the mean, SD and interval. A contrast
            subtracts the value in the index level ``versus``, and has the ``probability`` that it
            is positive. ``attrs["conditions"]`` has the values of the other columns.

        References
        ----------
        Bürkner, P.-C. (2017). brms: an R package for Bayesian multilevel models using Stan.
        *Journal of Statistical Software*, 80(1), 1-28.

        Examples
        --------
        >>> import stanirt as si
        >>> data = si.datasets.verbal_aggression().iloc[:, :6]
        >>> tree = si.Tree.linear(["no", "perhaps", "yes"])
        >>> fit = si.IRTree(data, tree, items=data.columns[2:], regression="Gender").fit(seed=1)
        >>> list(fit.conditional_effects("Gender", contrasts=True).index)
        [('M', 'F', 'node1'), ('M', 'F', 'node2')]
        """
        posterior = self._thin_draws(draws, None)
        return compute_conditional_effects(posterior, name, kind, conditions, contrasts, interval)

    def prior_sensitivity(self, variables: Iterable[str] | str | None = None) -> pd.DataFrame:
        """Measure how each parameter responds to raising the prior or the likelihood to a power.

        Only the top-level priors are scaled. The likelihood has all group effects integrated out,
        and is approximated from the draws. Nothing is refitted.

        Parameters
        ----------
        variables : str or list of str, optional
            Names such as ``"b"`` or ``"sd_person"``. The default is all but group-level effects.

        Returns
        -------
        pandas.DataFrame
            A row per parameter, with its ``prior`` and ``likelihood`` sensitivity. It is
            ``flagged`` if the first is at least 0.05. The ``verdict`` is then
            ``"prior-data conflict"`` if the second is too, and otherwise ``"weak likelihood"``.
            Any other parameter is ``"ok"``.

        References
        ----------
        Kallioinen, N., Paananen, T., Bürkner, P.-C. and Vehtari, A. (2024). Detecting and
        diagnosing prior and likelihood sensitivity with power-scaling. *Statistics and Computing*,
        34, 57.

        Examples
        --------
        >>> import stanirt as si
        >>> priors = {"b": "normal(-2, 0.3)", "sd": "normal(0, 0.3)"}
        >>> fit = si.StudentAbility([9, 8, 10, 7, 9, 6], trials=10, priors=priors).fit(seed=1)
        >>> fit.prior_sensitivity().loc["b[Intercept]", "verdict"]
        'prior-data conflict'
        """
        return compute_prior_sensitivity(self.posterior, variables)
