"""Look up the columns of an input table, and determine the role of each."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.core.labels import Label, LabelLike, to_label, to_list, to_unique_labels
from stanirt.formula.variables import Factor


class Table:
    """A non-empty DataFrame whose columns are looked up by normalised label.

    ``1``, ``1.0`` and ``"1"`` select the same column. `name` identifies the table in errors.
    """

    def __init__(self, data: pd.DataFrame, name: str = "data") -> None:
        if not isinstance(data, pd.DataFrame):
            raise StanirtError(
                f"{name} must be a pandas or polars DataFrame, not {type(data).__name__}."
            )
        if len(data) == 0:
            raise StanirtError(f"{name} has no rows; at least one is required.")
        self.data = data
        self.name = name
        self.column_labels = [to_label(column) for column in data.columns]
        # A duplicated label is an error only if that column is used.
        self._indices_by_label: dict[str, list[int]] = {}
        for index, label in enumerate(self.column_labels):
            self._indices_by_label.setdefault(str(label), []).append(index)

    def __contains__(self, label: LabelLike) -> bool:
        return str(to_label(label)) in self._indices_by_label

    def __getitem__(self, label: LabelLike) -> pd.Series:
        indices = self._indices_by_label.get(str(to_label(label)), [])
        if not indices:
            raise StanirtError(
                f"{self.name} has no column {format_value(label)}. Its columns are "
                f"{format_list(self.column_labels, 12)}."
            )
        if len(indices) > 1:
            raise StanirtError(
                f"{self.name} has {len(indices)} columns named {format_value(label)}. Give them "
                "unique names."
            )
        return self.data.iloc[:, indices[0]]

    def read_factor(self, label: LabelLike, *, sort: bool = True) -> Factor:
        """Return a column as a factor, rejecting missing values."""
        return Factor.from_series(self[label], f"Column {format_value(label)}", sort=sort)


@dataclass(frozen=True)
class Layout:
    """The roles of a response table's columns.

    The table is in long format if `item` and `response` are set, and in wide format otherwise.
    """

    items: tuple[Label, ...]  # empty for long data without an `items` argument
    person: Label | None
    item: Label | None
    response: Label | None
    occasion: Label | None
    missing: tuple[Label, ...]  # the codes that mark a missing response
    other_columns: tuple[Label, ...]  # the columns of a wide table that are not items

    @classmethod
    def from_arguments(
        cls,
        data: pd.DataFrame,
        items: Iterable[LabelLike] | None = None,
        person: LabelLike = None,
        item: LabelLike = None,
        response: LabelLike = None,
        occasion: LabelLike = None,
        missing: LabelLike | Iterable[LabelLike] = None,
        covariates: Iterable[str] = (),
    ) -> Layout:
        """Validate the layout arguments of `IRTree` against `data`.

        In a wide table, `items` defaults to the columns that have no role and are not among
        `covariates`.
        """
        table = Table(data)
        if (item is None) != (response is None):
            raise StanirtError(
                "Long data requires both item= and response=. For wide data, list the item "
                "columns in items=."
            )
        is_long = item is not None
        roles = [label for label in (person, item, response, occasion) if label is not None]
        role_labels = to_unique_labels(roles, "person, item, response and occasion columns")
        role_columns = {str(table[label].name) for label in role_labels}

        if is_long:
            requested_items = to_list(items, "items")
        else:
            requested_items = _select_item_columns(table, items, role_columns, covariates)
        uses_all_item_levels = is_long and items is None
        if not requested_items and not uses_all_item_levels:
            raise StanirtError("There are no items. List at least one in items=.")

        missing_codes = _read_missing_codes(missing)
        item_labels = to_unique_labels(requested_items, "items")
        item_names = set(map(str, item_labels))
        column_names = map(str, table.column_labels)
        return cls(
            items=item_labels,
            person=to_label(person),
            item=to_label(item),
            response=to_label(response),
            occasion=to_label(occasion),
            missing=missing_codes,
            other_columns=tuple(name for name in column_names if name not in item_names),
        )


def _select_item_columns(
    table: Table,
    items: Iterable[LabelLike] | None,
    role_columns: set[str],
    covariates: Iterable[str],
) -> list[LabelLike]:
    """Return the item columns of a wide table."""
    if items is None:
        excluded = {str(to_label(name)) for name in (*role_columns, *covariates)}
        return [label for label in table.column_labels if str(label) not in excluded]
    item_columns = to_list(items, "items")
    for label in item_columns:
        if str(label) in role_columns:
            raise StanirtError(
                f"Column {format_value(label)} identifies the person or the occasion, so it "
                "cannot also be an item. Remove it from items=."
            )
    return item_columns


def _read_missing_codes(missing: LabelLike | Iterable[LabelLike]) -> tuple[Label, ...]:
    # The order of the codes is irrelevant, so a set is accepted.
    if isinstance(missing, set | frozenset):
        missing = sorted(missing, key=str)
    codes = map(to_label, to_list(missing, "missing"))
    return tuple(code for code in codes if code is not None)
