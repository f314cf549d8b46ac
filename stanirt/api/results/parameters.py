"""The methods of `Fit` that tabulate parameters."""

import pandas as pd

from stanirt.analysis.protocol import EffectScale
from stanirt.analysis.summary import effects
from stanirt.api.results.tables import TableMethods
from stanirt.core.labels import LabelLike


class ParameterMethods(TableMethods):
    """Tables of effects and coefficients."""

    def node_effects(
        self, scale: EffectScale = "logit", *, item: LabelLike | None = None, interval: float = 0.95
    ) -> pd.DataFrame:
        """Summarise each node's predictor for a person with average covariates and no effects.

        Parameters
        ----------
        scale : {"logit", "probability"}, default "logit"
            The scale on which a decision of 1 is reported.
        item : label, optional
            The item to report. The default is the mean logit over all items.
        interval : float, default 0.95
            The probability mass of the equal-tailed interval from ``lower`` to ``upper``.

        Returns
        -------
        pandas.DataFrame
            A row per node, with the mean, SD and interval, and the number of ``answers`` there.
        """
        return effects.summarise_cell_effects(self.posterior, "node", item, scale, interval)

    def item_effects(
        self, scale: EffectScale = "logit", *, node: LabelLike | None = None, interval: float = 0.95
    ) -> pd.DataFrame:
        """Summarise each item's predictor for a person with average covariates and no effects.

        Parameters
        ----------
        scale : {"logit", "probability"}, default "logit"
            The scale on which a decision of 1 is reported.
        node : label, optional
            The node to report. The default is all nodes.
        interval : float, default 0.95
            The probability mass of the equal-tailed interval from ``lower`` to ``upper``.

        Returns
        -------
        pandas.DataFrame
            A row per item and node, with the mean, SD and interval, and the number of ``answers``.
        """
        return effects.summarise_cell_effects(self.posterior, "item", node, scale, interval)

    def discriminations(self, *, interval: float = 0.95) -> pd.DataFrame:
        """Summarise each item's discrimination on a trait of unit variance.

        Parameters
        ----------
        interval : float, default 0.95
            The probability mass of the equal-tailed interval from ``lower`` to ``upper``.

        Returns
        -------
        pandas.DataFrame
            A row per discrimination, with its mean, SD and interval.
        """
        return effects.summarise_parameter(
            self.posterior, "discrimination", "discrimination=", interval
        )

    def dif(self, *, interval: float = 0.95) -> pd.DataFrame:
        """Summarise differential item functioning.

        Parameters
        ----------
        interval : float, default 0.95
            The probability mass of the equal-tailed interval from ``lower`` to ``upper``.

        Returns
        -------
        pandas.DataFrame
            A row per item, node and subpopulation: its logit minus that of the reference
            subpopulation at the same trait value, and whether the interval ``excludes_zero``.
        """
        table = effects.summarise_parameter(
            self.posterior, "dif", "groups=Groups(dif=True)", interval
        )
        return table.assign(excludes_zero=(table["lower"] > 0) | (table["upper"] < 0))

    def coefficients(self, group: str | None = None, *, interval: float = 0.95) -> pd.DataFrame:
        """Summarise the coefficients of each level of a grouping factor.

        A coefficient is the sum of the population effect, the level's effect and the effects of
        the levels in which it is nested.

        Parameters
        ----------
        group : str, optional
            The grouping factor. The default is the one with the most levels.
        interval : float, default 0.95
            The probability mass of the equal-tailed interval from ``lower`` to ``upper``.

        Returns
        -------
        pandas.DataFrame
            A row per level and term, with the mean, SD and interval.
        """
        return effects.summarise_coefficients(self.posterior, group, interval)

    def ability(self, *, interval: float = 0.95) -> pd.DataFrame:
        """Summarise each student's probability of a correct response, for a `StudentAbility`.

        Parameters
        ----------
        interval : float, default 0.95
            The probability mass of the equal-tailed interval from ``lower`` to ``upper``.

        Returns
        -------
        pandas.DataFrame
            A row per student, with the score and trials, the probability's mean, SD and interval,
            and the ``expected_score``.
        """
        return effects.summarise_abilities(self.posterior, interval)
