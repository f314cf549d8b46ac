"""Models of a plain table: multilevel regression, and binomial test scores."""

from collections.abc import Mapping
from typing import Literal

import pandas as pd

from stanirt.analysis.prediction.design_tables import select_design_columns
from stanirt.api.argument_types import PriorChoice
from stanirt.api.base_model import BaseModel
from stanirt.core.errors import StanirtError
from stanirt.core.labels import LabelLike
from stanirt.core.validation import validate_choice
from stanirt.data.conversion import convert_to_pandas
from stanirt.data.scores import Counts, build_score_table
from stanirt.families import REGRESSION_FAMILIES, RegressionFamilyName
from stanirt.priors.user_priors import UserPriors
from stanirt.spec.student_model import POOLING_TERMS, build_student_spec, list_formula_columns
from stanirt.spec.table_model import build_table_spec


class Model(BaseModel):
    """A multilevel regression.

    Parameters
    ----------
    formula : str
        A formula in the syntax of lme4 and brms, such as ``"y ~ x + (x | school/class)"``. A
        binomial response is written ``y | trials(n)``, and an exposure ``offset(log(t))``.
    data : pandas.DataFrame
        A row per observation.
    family : {"gaussian", "lognormal", "bernoulli", "binomial", "poisson"}, default "gaussian"
        The response distribution. Bernoulli and binomial responses have a logit link, and
        Poisson counts a log link.
    priors : dict or "brms", optional
        Priors in Stan's syntax by parameter, such as ``{"sigma": "exponential(1)"}``, or the name
        of a preset. ``print(model)`` shows the priors in use.
    sigma_by : label, optional
        A column whose levels each have their own residual SD.
    reference : dict, optional
        The reference level of each named factor, such as ``{"condition": "control"}``. The
        default is the first level.

    References
    ----------
    Bürkner, P.-C. (2017). brms: an R package for Bayesian multilevel models using Stan. *Journal
    of Statistical Software*, 80(1), 1-28.

    Examples
    --------
    >>> import stanirt as si
    >>> fit = si.Model("Anger ~ Gender", si.datasets.verbal_aggression()).fit(seed=1)
    >>> list(fit.summary().index)
    ['b[Intercept]', 'b[Gender[M]]', 'sigma']
    """

    def __init__(
        self,
        formula: str,
        data: pd.DataFrame,
        family: RegressionFamilyName = "gaussian",
        *,
        priors: PriorChoice = None,
        sigma_by: LabelLike | None = None,
        reference: Mapping[str, LabelLike] | None = None,
    ) -> None:
        validate_choice("family", family, REGRESSION_FAMILIES)
        self.spec = build_table_spec(
            formula,
            convert_to_pandas(data),
            REGRESSION_FAMILIES[family],
            UserPriors(priors),
            sigma_by=sigma_by,
            reference=reference,
        )
        self._design = select_design_columns(self.spec, convert_to_pandas(data))


class StudentAbility(BaseModel):
    """A model of binomial test scores, with each student's probability of a correct response.

    Parameters
    ----------
    scores : pandas.Series or list of int
        Each student's number of correct responses. The index of a Series labels the students.
    trials : int, pandas.Series or list of int
        The number of questions, for all students or for each.
    data : pandas.DataFrame, optional
        A row per student, with the columns that `formula` uses. If `scores` is a Series, the rows
        are matched to it by their index, and otherwise by position.
    formula : str, optional
        The covariates and groups that predict the logit of ability, such as
        ``"female + (1 | school/class)"``. The model adds each student's own effect,
        ``(1 | student)``. It requires `data` and partial pooling.
    pooling : {"partial", "complete", "none"}, default "partial"
        Whether the abilities are logit-normal, equal, or estimated independently.
    priors : dict or "brms", optional
        Priors as for `Model`. The convention of JAGS is ``{"precision": "gamma(0.1, 0.1)"}``.
    reference : dict, optional
        The reference level of each named factor of `formula`. The default is the first level.

    Examples
    --------
    >>> import stanirt as si
    >>> ability = si.StudentAbility([1, 0, 10, 4], trials=10).fit(seed=1).ability()
    >>> ability["mean"].sort_values().index.tolist()
    [1, 0, 3, 2]

    With a covariate:

    >>> students = si.datasets.verbal_aggression()
    >>> scores = students.iloc[:, 2:].ne("no").sum(axis=1)
    >>> fit = si.StudentAbility(scores, 24, data=students, formula="Anger").fit(seed=1)
    >>> list(fit.summary().index)
    ['b[Intercept]', 'b[Anger]', 'sd_student[Intercept]']
    """

    def __init__(
        self,
        scores: Counts,
        trials: int | Counts,
        *,
        data: pd.DataFrame | None = None,
        formula: str | None = None,
        pooling: Literal["partial", "complete", "none"] = "partial",
        priors: PriorChoice = None,
        reference: Mapping[str, LabelLike] | None = None,
    ) -> None:
        validate_choice("pooling", pooling, POOLING_TERMS)
        if (data is None) != (formula is None):
            raise StanirtError(
                "data= and formula= require each other: data has a row per student, and formula "
                'names its columns, as in formula="female + (1 | school)".'
            )
        table = build_score_table(scores, trials, data, list_formula_columns(formula, pooling))
        self.spec = build_student_spec(table, formula, pooling, UserPriors(priors), reference)
        if formula is not None:
            self._design = select_design_columns(self.spec, table)
