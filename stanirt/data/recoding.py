"""Derive response categories from item order and from response times."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.core.labels import Label, LabelLike, find_label_indices, format_rows, to_label, to_list
from stanirt.data.conversion import convert_to_pandas
from stanirt.data.layout import Layout, Table
from stanirt.data.responses import MISSING_CODE, match_label, read_responses
from stanirt.formula.variables import Numeric

# A category's index is 2 * is_fast + is_correct.
SPEED_ACCURACY_CATEGORIES = ("slow wrong", "slow right", "fast wrong", "fast right")


def mark_not_reached(
    data: pd.DataFrame,
    items: Iterable[LabelLike],
    *,
    skipped: LabelLike = "skipped",
    label: LabelLike = "not reached",
) -> pd.DataFrame:
    """Recode each person's trailing skipped items as not reached.

    A skipped item is recoded if the person responded to no later item. Missing values denote
    items that were not administered: they remain missing and do not count as responses.

    Parameters
    ----------
    data : pandas.DataFrame or polars.DataFrame
        Responses in wide format, with one row per person.
    items : list of label
        The item columns, in order of administration.
    skipped : label, default "skipped"
        The code of an item that was presented but received no response.
    label : label, default "not reached"
        The code that replaces `skipped` in trailing items.

    Returns
    -------
    pandas.DataFrame
        A copy of `data` with the trailing skips recoded.

    References
    ----------
    Debeer, D., Janssen, R. and De Boeck, P. (2017). Modeling skipped and not-reached items using
    IRTrees. *Journal of Educational Measurement*, 54(3), 333-363.

    Examples
    --------
    >>> import stanirt as si
    >>> import pandas as pd
    >>> data = pd.DataFrame({"Q1": [1, "skipped"], "Q2": ["skipped", 0], "Q3": ["skipped", 1]})
    >>> marked = si.mark_not_reached(data, ["Q1", "Q2", "Q3"])
    >>> marked
            Q1           Q2           Q3
    0        1  not reached  not reached
    1  skipped            0            1

    Model the skips with a node, and omit the items that were not reached from the likelihood.
    `IRTree` accepts the same ``missing`` argument as `Tree.expand`.

    >>> tree = si.Tree.linear([0, 1]).with_skip("skipped")
    >>> len(tree.expand(marked, missing=["not reached"]))
    7
    """
    if to_label(skipped) is None or to_label(label) is None:
        raise StanirtError(
            "skipped and label must be non-missing codes, because a missing value denotes an item "
            f"that was not administered; got skipped={format_value(skipped)} and "
            f"label={format_value(label)}."
        )
    data = convert_to_pandas(data)
    table = Table(data)
    recoded = data.copy()
    has_no_later_response = np.ones(len(data), dtype=bool)
    for item in reversed(to_list(items, "items")):
        column = table[item]
        is_skipped, is_missing = match_label(column, skipped)
        is_not_reached = has_no_later_response & is_skipped
        if is_not_reached.any():
            recoded[column.name] = column.astype(object).mask(is_not_reached, label)
        has_no_later_response &= is_skipped | is_missing
    return recoded


def speed_accuracy(
    correct: pd.DataFrame,
    times: pd.DataFrame,
    *,
    threshold: float | Mapping[LabelLike, float] | pd.Series | None = None,
) -> pd.DataFrame:
    """Classify responses by speed (slow or fast) and accuracy (wrong or right).

    `Tree.nested` of the four categories has three nodes: speed, the accuracy of slow responses,
    and the accuracy of fast responses.

    Parameters
    ----------
    correct : pandas.DataFrame or polars.DataFrame
        Accuracy in wide format: 1 for a correct response, 0 for an incorrect one, or missing.
    times : pandas.DataFrame or polars.DataFrame
        Response times, aligned with `correct` by row and column label. Every non-missing response
        requires a positive time.
    threshold : float or dict of {label: float} or pandas.Series, optional
        The time below which a response is fast, for all items or by item. The default is each
        item's median time. To score new persons, pass the thresholds of the fitted data.

    Returns
    -------
    pandas.DataFrame
        A table with the labels of `correct` and the categories ``"slow wrong"``,
        ``"slow right"``, ``"fast wrong"`` and ``"fast right"``. Its ``attrs["threshold"]`` maps
        each item to the threshold that was applied.

    References
    ----------
    Partchev, I. and De Boeck, P. (2012). Can fast and slow intelligence be differentiated?
    *Intelligence*, 40(1), 23-32.

    De Boeck, P. and Partchev, I. (2012). IRTrees: Tree-based item response models of the GLMM
    family. *Journal of Statistical Software, Code Snippets*, 48(1), 1-28.

    Examples
    --------
    >>> import stanirt as si
    >>> import pandas as pd
    >>> correct = pd.DataFrame({"Q1": [1, 0, 1, 0]})
    >>> times = pd.DataFrame({"Q1": [1.0, 2.0, 8.0, 9.0]})
    >>> responses = si.speed_accuracy(correct, times)
    >>> responses["Q1"].tolist()
    ['fast right', 'fast wrong', 'slow right', 'slow wrong']
    >>> responses.attrs["threshold"]
    {'Q1': 5.0}
    >>> si.Tree.nested(responses["Q1"].cat.categories, nodes=["speed", "slow", "fast"])
    Tree of 4 categories and 3 nodes
               speed slow fast
    slow wrong     0    0    -
    slow right     0    1    -
    fast wrong     1    -    0
    fast right     1    -    1
    """
    correct = convert_to_pandas(correct)
    times = convert_to_pandas(times)
    layout = Layout.from_arguments(correct)
    responses = read_responses(correct, layout, lambda _: (0, 1))
    accuracy = responses.category.reshape(len(correct), len(layout.items))
    time_table = Table(times, "times")
    time_labels = [str(to_label(label)) for label in times.index]
    record_indices = find_label_indices(
        responses.person.levels, time_labels, "person", "correct, but not in times"
    )

    columns = {}
    thresholds = {}
    for index, item in enumerate(layout.items):
        is_observed = accuracy[:, index] != MISSING_CODE
        aligned_times = time_table[item].iloc[record_indices]
        item_times = _read_times(aligned_times[is_observed], item)
        item_threshold = _resolve_threshold(threshold, item, item_times)
        is_fast = item_times < item_threshold
        codes = np.full(len(correct), -1)  # pandas' code for a missing value
        codes[is_observed] = 2 * is_fast + accuracy[is_observed, index]
        categories = pd.Categorical.from_codes(codes, SPEED_ACCURACY_CATEGORIES)
        columns[correct.columns[index]] = categories
        thresholds[item] = item_threshold

    recoded = pd.DataFrame(columns, index=correct.index)
    recoded.attrs["threshold"] = thresholds
    return recoded


def _read_times(column: pd.Series, item: Label) -> np.ndarray:
    """Return one item's response times, which must be finite and positive."""
    description = f"The response time for item {format_value(item)}"
    times = Numeric.from_series(column, description).values
    is_invalid = times <= 0
    if is_invalid.any():
        raise StanirtError(
            f"{description} is not positive in {format_rows(column.index, is_invalid)}. Correct "
            "those times, or set the responses to missing."
        )
    return times


def _resolve_threshold(
    threshold: float | Mapping[LabelLike, float] | pd.Series | None, item: Label, times: np.ndarray
) -> float:
    """Return the threshold for `item`, which defaults to the median of its `times`."""
    if threshold is None:
        return float(np.median(times)) if len(times) else np.inf
    value = threshold.get(item) if isinstance(threshold, Mapping | pd.Series) else threshold
    if not isinstance(value, int | float | np.number) or not value > 0:
        raise StanirtError(
            f"The threshold for item {format_value(item)} must be a positive number; got "
            f"{format_value(value)}."
        )
    return float(value)
