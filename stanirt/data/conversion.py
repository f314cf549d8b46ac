"""Convert the data frames and series of other libraries, such as polars, to pandas."""

from typing import Any

import narwhals.stable.v2 as nw
import pandas as pd

from stanirt.formula.variables import sort_levels


def convert_to_pandas(value: Any) -> Any:
    """Return an eager data frame or series as its pandas equivalent, and any other value as is.

    The index of a converted value is the row positions.
    """
    if isinstance(value, pd.DataFrame | pd.Series):
        return value
    wrapped = nw.from_native(value, pass_through=True, eager_only=True, allow_series=True)
    if isinstance(wrapped, nw.Series):
        return _convert_series(wrapped)
    if isinstance(wrapped, nw.DataFrame):
        columns = {name: _convert_series(wrapped[name]) for name in wrapped.columns}
        return pd.DataFrame(columns, index=pd.RangeIndex(len(wrapped)))
    return value


def _convert_series(series: nw.Series[Any]) -> pd.Series:
    """Convert one column. Unlike ``to_pandas``, this does not require pyarrow."""
    dtype = series.dtype
    if dtype.is_integer() or dtype.is_float():
        return pd.Series(series.to_numpy(), name=series.name)
    values = series.to_list()
    if isinstance(dtype, nw.Enum):
        values = pd.Categorical(values, dtype.categories)
    elif isinstance(dtype, nw.Categorical):
        # Its categories have no declared order, and that of the rows must not set the reference.
        values = pd.Categorical(values, sort_levels(series.drop_nulls().unique().to_list()))
    return pd.Series(values, name=series.name)
