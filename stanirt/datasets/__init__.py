"""Example data sets. README.md in this directory states their sources and licence."""

from pathlib import Path

import pandas as pd

__all__ = ["verbal_aggression", "verbal_aggression_items"]

_DATA_DIRECTORY = Path(__file__).parent


def verbal_aggression() -> pd.DataFrame:
    """Load the responses of 316 persons to 24 items on verbal aggression.

    Each item describes a frustrating situation and asks whether the person would react, or want
    to react, by cursing, scolding or shouting. These are the ``VerbAgg`` data of the R package
    lme4, licensed under the GPL, version 2 or later.

    Returns
    -------
    pandas.DataFrame
        One row per person, indexed by ``id``. The columns are ``Anger`` (a trait anger score),
        ``Gender`` (``"F"`` or ``"M"``) and the 24 items, whose categories are ``"no"``,
        ``"perhaps"`` and ``"yes"``.

    See Also
    --------
    verbal_aggression_items : The item covariates.

    References
    ----------
    De Boeck, P. and Wilson, M. (Eds.) (2004). *Explanatory Item Response Models: A Generalized
    Linear and Nonlinear Approach*. Springer.

    De Boeck, P. and Partchev, I. (2012). IRTrees: Tree-based item response models of the GLMM
    family. *Journal of Statistical Software, Code Snippets*, 48(1), 1-28.

    Examples
    --------
    >>> import stanirt as si
    >>> data = si.datasets.verbal_aggression()
    >>> data.shape
    (316, 26)
    >>> data.columns[:4].tolist()
    ['Anger', 'Gender', 'S1WantCurse', 'S1WantScold']
    """
    return pd.read_csv(_DATA_DIRECTORY / "verbal_aggression.csv", index_col="id")


def verbal_aggression_items() -> pd.DataFrame:
    """Load the covariates of the 24 verbal aggression items.

    The table can be passed as the ``item_data`` argument of an item model.

    Returns
    -------
    pandas.DataFrame
        One row per item, indexed by ``item``, with three categorical columns: ``btype``, the
        behaviour (``"curse"``, ``"scold"`` or ``"shout"``); ``situ``, who is to blame for the
        situation (``"other"`` or ``"self"``); and ``mode`` (``"want"`` or ``"do"``).

    See Also
    --------
    verbal_aggression : The responses to these items.

    References
    ----------
    De Boeck, P. and Wilson, M. (Eds.) (2004). *Explanatory Item Response Models: A Generalized
    Linear and Nonlinear Approach*. Springer.

    Examples
    --------
    >>> import stanirt as si
    >>> items = si.datasets.verbal_aggression_items()
    >>> items.loc["S1WantCurse"].to_dict()
    {'btype': 'curse', 'situ': 'other', 'mode': 'want'}
    """
    items = pd.read_csv(_DATA_DIRECTORY / "verbal_aggression_items.csv", index_col="item")
    # Order the categories by first appearance, which gives the reference levels of lme4's data.
    dtypes = {name: pd.CategoricalDtype(items[name].unique()) for name in items}
    return items.astype(dtypes)
