"""The methods of `Fit` that lay results out as the tables of a paper."""

import pandas as pd

from stanirt.analysis.tables.correlations import tabulate_correlations
from stanirt.analysis.tables.item_parameters import ItemForm, tabulate_item_parameters
from stanirt.analysis.tables.loadings import summarise_loadings
from stanirt.analysis.tables.regression_effects import summarise_regression_effects
from stanirt.analysis.tables.score_table import build_score_table
from stanirt.analysis.tables.statistics import Statistic
from stanirt.api.results.base import PosteriorMethods
from stanirt.core.labels import LabelLike


class TableMethods(PosteriorMethods):
    """Correlation matrices, item parameters, loadings, score conversions and regression effects."""

    def correlations(
        self,
        group: str | None = None,
        *,
        total: bool = False,
        statistic: Statistic = "mean",
        interval: float = 0.95,
    ) -> pd.DataFrame:
        """Tabulate the SDs and the correlation matrix of the traits, or of a group's effects.

        Parameters
        ----------
        group : str, optional
            The grouping factor. The default is the persons, or else the one with the most levels.
        total : bool, default False
            Whether to describe the whole traits of all persons, including the variance due to
            ``regression=``, ``groups=`` and schools or similar groups. Otherwise the table has the
            parameters of `Fit.summary`, which describe the residuals in the reference group.
        statistic : {"mean", "sd", "lower", "upper"}, default "mean"
            The posterior statistic in each cell.
        interval : float, default 0.95
            The probability mass of the equal-tailed interval from ``lower`` to ``upper``.

        Returns
        -------
        pandas.DataFrame
            A row per trait or term. The column ``sd`` is followed by the correlation matrix.

        Examples
        --------
        >>> import stanirt as si
        >>> wide = si.datasets.verbal_aggression().iloc[:, 2:8]
        >>> fit = si.IRTree(wide, si.Tree.linear(["no", "perhaps", "yes"])).fit(seed=1)
        >>> list(fit.correlations().columns)
        ['sd', 'node1', 'node2']
        """
        return tabulate_correlations(self.posterior, group, total, statistic, interval)

    def item_parameters(
        self, form: ItemForm = "intercept", *, statistic: Statistic = "mean", interval: float = 0.95
    ) -> pd.DataFrame:
        """Tabulate each item's discriminations, and its intercepts or difficulties.

        A trait's zero is the person with average covariates. The parameters of a reverse-keyed
        item apply to its reversed categories.

        Parameters
        ----------
        form : {"intercept", "difficulty"}, default "intercept"
            The parameterisation of a node's logit: ``intercept + discrimination * trait``, or the
            classical ``discrimination * (trait - difficulty)``. Each draw is converted.
        statistic : {"mean", "sd", "lower", "upper"}, default "mean"
            The posterior statistic in each cell.
        interval : float, default 0.95
            The probability mass of the equal-tailed interval from ``lower`` to ``upper``.

        Returns
        -------
        pandas.DataFrame
            A row per item. Estimated discriminations are in ``discrimination[node]``, or in
            ``discrimination`` if all nodes share them; any other is 1. Each node or step has a
            column ``intercept[node]`` or ``difficulty[node]``, which is NaN if the item lacks it.
            A model may also have ``content_loading``, ``discrimination[style]``, or the
            probability ``guessing``, which is mirt's ``g``.

        References
        ----------
        Chalmers, R. P. (2012). mirt: a multidimensional item response theory package for the R
        environment. *Journal of Statistical Software*, 48(6), 1-29.
        """
        return tabulate_item_parameters(self.posterior, form, statistic, interval)

    def loadings(self, *, interval: float = 0.95) -> pd.DataFrame:
        """Summarise the change in each node's logit per unit of each trait that loads on it.

        A loading is a fixed weight, times a discrimination or a content loading if the model
        estimates one. The traits are in the units of `Fit.persons`. The loadings of a
        reverse-keyed item apply to its reversed categories.

        Parameters
        ----------
        interval : float, default 0.95
            The probability mass of the equal-tailed interval from ``lower`` to ``upper``.

        Returns
        -------
        pandas.DataFrame
            A row per item, node and trait whose weight is not 0, with the mean, SD and interval,
            and whether the loading is ``fixed``. The nodes of an ordinal model are its steps.

        Examples
        --------
        >>> import stanirt as si
        >>> wide = si.datasets.verbal_aggression().iloc[:, 2:8]
        >>> tree = si.Tree.linear(["no", "perhaps", "yes"])
        >>> fit = si.IRTree(wide, tree, discrimination=["node1"]).fit(seed=1)
        >>> fit.loadings()["fixed"]["S1WantCurse"].to_dict()
        {('node1', 'node1'): False, ('node2', 'node2'): True}
        """
        return summarise_loadings(self.posterior, interval)

    def score_table(
        self, trait: LabelLike | None = None, *, interval: float = 0.95
    ) -> pd.DataFrame:
        """Convert each scale's sum scores to estimates of a latent trait.

        A row is the posterior for a person who responded to all items of the scale, and of whom
        only the sum is known. It includes the uncertainty of the parameters. The prior is normal,
        with the covariance of ``correlations(total=True)``, and the other traits are integrated
        out. The sum is that of ``check("scores")``, taken after reverse keying.

        Parameters
        ----------
        trait : label, optional
            The trait to estimate, from each scale that measures it. The default is each scale's
            own trait, or else the one with the largest effect on its expected sum score.
        interval : float, default 0.95
            The probability mass of the equal-tailed interval from ``lower`` to ``upper``.

        Returns
        -------
        pandas.DataFrame
            A row per scale and score, with the ``trait``, its mean, SD and interval, and the
            ``probability`` of the score in the population.

        References
        ----------
        Lord, F. M. and Wingersky, M. S. (1984). Comparison of IRT true-score and equipercentile
        observed-score "equatings". *Applied Psychological Measurement*, 8(4), 453-461.

        Thissen, D., Pommerich, M., Billeaud, K. and Williams, V. S. L. (1995). Item response
        theory for scores on tests including polytomous items with ordered responses. *Applied
        Psychological Measurement*, 19(1), 39-49.
        """
        return build_score_table(self.posterior, trait, interval)

    def regression_effects(
        self, *, standardised: bool = False, interval: float = 0.95
    ) -> pd.DataFrame:
        """Summarise the effects of the covariates, without the intercepts and item effects.

        Parameters
        ----------
        standardised : bool, default False
            Whether to express each effect in SDs of its outcome, per SD of a numeric covariate or
            per contrast of a factor. A trait's SD is that of ``correlations(total=True)`` in each
            draw, and a lognormal response's SD is that of its log. Effects on a logit or a log rate
            keep that unit. Covariates are centred, and a product or power is made orthogonal to
            its lower-order terms, so the result does not depend on a covariate's origin.
        interval : float, default 0.95
            The probability mass of the equal-tailed interval from ``lower`` to ``upper``.

        Returns
        -------
        pandas.DataFrame
            A row per outcome and term, with the mean, SD and interval, and whether that
            ``excludes_zero``. The outcome is a trait, the response of a `Model`, or ``"logit"``
            for a covariate in the formula of an item model.

        References
        ----------
        Schielzeth, H. (2010). Simple means to improve the interpretability of regression
        coefficients. *Methods in Ecology and Evolution*, 1(2), 103-113.
        """
        return summarise_regression_effects(self.posterior, standardised, interval)
