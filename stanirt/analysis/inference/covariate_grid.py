"""The covariate values at which conditional effects are evaluated."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.core.indexing import varies_within
from stanirt.core.labels import find_label_indices, to_label_array, to_list
from stanirt.data.response_data import ResponseData
from stanirt.formula.parser import extract_column_names, quote_name, strip_backticks
from stanirt.formula.variables import Factor, Numeric, Variable
from stanirt.spec.model_spec import ModelSpec

CURVE_POINT_COUNT = 25
MAX_DISCRETE_VALUES = 3  # a numeric covariate with no more distinct values is shown at those
MAX_GRID_SIZE = 5_000
# The built-in factors that an item and a node determine, apart from the item itself.
STRUCTURAL_FACTORS = ("node", "stage", "trait", "scale")

type Conditions = Mapping[str, object]


def collect_covariates(spec: ModelSpec) -> dict[str, Variable | None]:
    """Return the fitted values of each column in the model's variables.

    The values are None for a column that the model stores only inside an expression.
    """
    covariates: dict[str, Variable | None] = {}
    for key, variable in spec.frame.variables.items():
        is_group = key.startswith("|") and key != spec.sigma_by
        for name in () if is_group else extract_column_names(key):
            if isinstance(variable, Factor):
                covariates[name] = variable
            elif name not in covariates:
                covariates[name] = _read_numeric_column(spec, name)
    if isinstance(spec.data, ResponseData):
        cells = spec.data.instrument.cells
        item_codes = cells["item"].cat.codes.to_numpy()
        for name in cells:
            is_node_level = varies_within(pd.factorize(cells[name])[0], item_codes).any()
            if is_node_level or name in STRUCTURAL_FACTORS:
                covariates.pop(name, None)
    return covariates


def _read_numeric_column(spec: ModelSpec, name: str) -> Variable | None:
    data = spec.data
    if not isinstance(data, ResponseData):
        return spec.frame.variables.get(quote_name(name))
    if name in data.instrument.cells:
        return Numeric.from_series(data.instrument.cells[name], name)
    # As in the latent regression, a person counts once, and only if they responded.
    records = data.records.iloc[np.unique(data.responses.record)]
    values = Numeric.from_series(records[name], name).values
    persons = records["person"].cat.codes.to_numpy(np.int64)
    if varies_within(values, persons).any():
        return Numeric(values)
    return Numeric(values[np.unique(persons, return_index=True)[1]])


def parse_effect_name(name: object, valid_names: list[str]) -> list[str]:
    """Return the covariates in ``"age"`` or ``"age:gender"``."""
    if not valid_names:
        raise StanirtError(
            f"name={format_value(name)} is not a covariate: the model has none. Add it to the "
            "formula or to regression=."
        )
    if not isinstance(name, str):
        raise StanirtError(
            f"name={format_value(name)} must be a string: one of {format_list(valid_names)}, or "
            'an interaction such as "age:gender".'
        )
    parts = [name] if name in valid_names else strip_backticks(name).split(":")
    indices = find_label_indices(parts, valid_names, "covariate", "name")
    return [valid_names[index] for index in dict.fromkeys(indices)]


def build_grid(
    covariates: Mapping[str, Variable | None],
    names: list[str],
    conditions: Conditions,
    *,
    has_curve: bool,
) -> pd.DataFrame:
    """Return every combination of the values of `names`, with one value of each other covariate.

    The last of `names` varies fastest. With `has_curve`, the first has a fine grid if numeric.
    """
    values_by_name: dict[str, list[object]] = {}
    for name in dict.fromkeys([*names, *covariates]):
        variable = covariates[name]
        if name in conditions:
            values = _read_condition(name, conditions[name], variable)
        elif variable is None:
            raise StanirtError(
                f"The fit stores {format_value(name)} only after its transformation in the "
                f'formula. Give its values, as in conditions={{"{name}": ...}}.'
            )
        elif name in names:
            values = _choose_values(variable, is_curve=has_curve and name == names[0])
        elif isinstance(variable, Factor):
            values = [variable.levels[variable.reference]]
        else:
            values = [float(variable.values.mean())]
        if len(values) > 1 and name not in names:
            raise StanirtError(
                f"conditions has {len(values)} values of {format_value(name)}, which is not part "
                f'of name. Give one value, or pass name="{":".join([*names, name])}".'
            )
        values_by_name[name] = values
    row_count = np.prod([len(values) for values in values_by_name.values()], dtype=float)
    if row_count > MAX_GRID_SIZE:
        raise StanirtError(
            f'name="{":".join(names)}" has {row_count:,.0f} combinations of values, and the limit '
            f"is {MAX_GRID_SIZE:,}. Select fewer in conditions=."
        )
    grid = pd.DataFrame(product(*values_by_name.values()), columns=list(values_by_name))
    # A categorical keeps a factor of numbers distinct from a numeric covariate.
    factor_dtypes = {
        name: pd.CategoricalDtype(to_label_array(variable.levels))
        for name, variable in covariates.items()
        if isinstance(variable, Factor)
    }
    return grid.astype(factor_dtypes)


def _read_condition(name: str, condition: object, variable: Variable | None) -> list[object]:
    argument_name = f"conditions[{format_value(name)}]"
    values = to_list(condition, argument_name)
    if not values:
        raise StanirtError(f"{argument_name} is empty. Give at least one value.")
    if isinstance(variable, Factor):
        indices = find_label_indices(values, variable.levels, "level", argument_name)
        return [variable.levels[index] for index in dict.fromkeys(indices)]
    numbers = Numeric.from_series(pd.Series(values), argument_name).values
    return list(dict.fromkeys(numbers.tolist()))


def _choose_values(variable: Variable, *, is_curve: bool) -> list[object]:
    """Return a factor's levels, a grid over the range, or the mean and one SD to either side."""
    if isinstance(variable, Factor):
        return list(variable.levels)
    values = variable.values
    distinct_values = np.unique(values)
    if len(distinct_values) <= MAX_DISCRETE_VALUES:
        return distinct_values.tolist()
    if is_curve:
        return np.linspace(values.min(), values.max(), CURVE_POINT_COUNT).tolist()
    sd = values.std(ddof=1)
    # Rounding to the SD's second significant digit makes the values usable as labels.
    decimal_count = 1 - int(np.floor(np.log10(sd)))
    typical_values = np.round(values.mean() + sd * np.array([-1, 0, 1]), decimal_count)
    # One SD from the mean of a skewed covariate can be outside its range.
    return np.unique(typical_values.clip(values.min(), values.max())).tolist()
