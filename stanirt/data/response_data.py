"""The data of an item model: the instrument, and the responses that were read with it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_list, format_value
from stanirt.core.indexing import find_unique_rows
from stanirt.core.labels import Label, find_label_indices, to_category_array, to_label_array
from stanirt.data.conversion import convert_to_pandas
from stanirt.data.item_options import ItemOptions
from stanirt.data.layout import Layout, Table
from stanirt.data.responses import (
    MISSING_CODE,
    Responses,
    expand_responses,
    read_responses,
    validate_no_missing_codes,
)
from stanirt.data.tree import Tree
from stanirt.data.tree_mapping import sort_numeric_categories
from stanirt.formula.expressions import Column, Evaluator, ScalingConstants
from stanirt.formula.parser import extract_column_names
from stanirt.formula.variables import Factor, VariableMap


class CategoryFactor(Factor):
    """A factor of response categories, whose labels are numbers if every category is one."""

    @property
    def labels(self) -> np.ndarray:
        """The category of each row."""
        return to_category_array(self.levels)[self.codes]


@dataclass(frozen=True, eq=False)
class Instrument:
    """The items of a test or questionnaire, and the rules for coding responses to them.

    It contains no person data. A *cell* is an item at a node, and has the index
    ``node_index * item_count + item_index``. For the ordinal families, the nodes are the steps
    between adjacent categories.
    """

    layout: Layout
    trees: tuple[Tree, ...]  # distinct
    item_tree_indices: np.ndarray  # each item's index into `trees`
    reversed_items: np.ndarray  # a boolean mask of the reverse-keyed items
    item_scale: Factor
    cells: pd.DataFrame  # by cell: the built-in factors, and the item and node covariates in use
    covariates: tuple[str, ...]  # the other covariates in use, which are read from each record
    options: ItemOptions = field(default_factory=ItemOptions)
    # If `options` changes the trees: the declared one for each of `trees`, and for each derived
    # node the declared node whose trait and discriminations it shares.
    declared_trees: tuple[Tree, ...] = ()
    node_origins: dict[Label, Label] = field(default_factory=dict)

    @property
    def items(self) -> tuple[Label, ...]:
        return self.layout.items

    @cached_property
    def nodes(self) -> tuple[Label, ...]:
        """The union of the trees' nodes, in order of first appearance."""
        return tuple(dict.fromkeys(node for tree in self.trees for node in tree.nodes))

    @cached_property
    def categories(self) -> tuple[Label, ...]:
        """The union of the trees' categories, in order of first appearance.

        If the first tree lacks a point of the scale, numbers are in ascending order.
        """
        union = tuple(dict.fromkeys(label for tree in self.trees for label in tree.categories))
        skips = [label for tree in self.trees for label in tree.skips]
        if set(union) - set(skips) <= set(self.trees[0].categories):
            return union
        return sort_numeric_categories(union, skips)

    @cached_property
    def mappings(self) -> np.ndarray:
        """The trees' mappings, with shape (tree, path, node) and NaN as padding.

        The path axis follows each tree's paths, and the node axis follows `nodes`.
        """
        max_path_count = max(len(tree.paths) for tree in self.trees)
        mappings = np.full((len(self.trees), max_path_count, len(self.nodes)), np.nan)
        for mapping, tree in zip(mappings, self.trees, strict=True):
            node_indices = [self.nodes.index(node) for node in tree.nodes]
            mapping[: len(tree.paths), node_indices] = tree.mapping
        return mappings

    @cached_property
    def path_categories(self) -> np.ndarray:
        """A mask of the category of each path, with shape (tree, category, path)."""
        max_category_count = max(len(tree.categories) for tree in self.trees)
        masks = np.zeros((len(self.trees), max_category_count, self.mappings.shape[1]), dtype=bool)
        for mask, tree in zip(masks, self.trees, strict=True):
            mask[list(map(tree.categories.index, tree.paths)), range(len(tree.paths))] = True
        return masks

    @property
    def is_multi_path(self) -> bool:
        return any(tree.is_multi_path for tree in self.trees)

    @cached_property
    def threshold_indices(self) -> np.ndarray:
        """The index of each cell among those that exist, as nodes by items, or -1 if it is absent.

        In an ordinal model, these are the indices of the thresholds in ``b``.
        """
        indices = np.where(self.has_cell, np.cumsum(self.has_cell) - 1, -1)
        return indices.reshape(len(self.nodes), -1)

    def find_adjacent_thresholds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of each step's threshold and of the next step's, where it has one."""
        indices = self.threshold_indices
        has_next = indices[1:] >= 0
        return indices[:-1][has_next], indices[1:][has_next]

    @cached_property
    def has_cell(self) -> np.ndarray:
        """A boolean mask of the cells whose node belongs to the item's tree."""
        tree_has_node = (~np.isnan(self.mappings)).any(axis=1)
        return tree_has_node[self.item_tree_indices].T.ravel()

    @cached_property
    def ranks(self) -> np.ndarray:
        """The zero-based ranks, with shape (tree, category) and NaN for skips and padding."""
        ranks = np.full(self.path_categories.shape[:2], np.nan)
        for tree_ranks, tree in zip(ranks, self.trees, strict=True):
            ordered_indices = [
                index for index, label in enumerate(tree.categories) if label not in tree.skips
            ]
            tree_ranks[ordered_indices] = np.arange(len(ordered_indices))
        return ranks

    def reverse_categories(self, item_codes: np.ndarray, category_codes: np.ndarray) -> np.ndarray:
        """Reverse the category order of reverse-keyed items, except for skips and missing values.

        The operation is its own inverse, so it converts observed codes to modelled ones and back.
        """
        category_indices = np.arange(self.ranks.shape[1])
        reversed_codes = np.tile(category_indices, (len(self.trees), 1))
        for tree_codes, has_rank in zip(reversed_codes, ~np.isnan(self.ranks), strict=True):
            tree_codes[has_rank] = category_indices[has_rank][::-1]
        is_reversed = self.reversed_items[item_codes] & (category_codes != MISSING_CODE)
        tree_indices = self.item_tree_indices[item_codes]
        return np.where(is_reversed, reversed_codes[tree_indices, category_codes], category_codes)

    def decode_categories(self, item_codes: np.ndarray, category_codes: np.ndarray) -> Factor:
        """Convert modelled category codes to the categories as they appear in the data."""
        union_codes = np.zeros(self.ranks.shape, dtype=np.int16)
        for tree_codes, tree in zip(union_codes, self.trees, strict=True):
            indices = [self.categories.index(category) for category in tree.categories]
            tree_codes[: len(indices)] = indices
        observed_codes = self.reverse_categories(item_codes, category_codes)
        codes = union_codes[self.item_tree_indices[item_codes], observed_codes]
        return CategoryFactor(self.categories, codes)

    def evaluate_cell_variables(
        self, variables: VariableMap, constants: ScalingConstants
    ) -> VariableMap:
        """Evaluate, at every cell, the `variables` that depend only on the item and the node."""
        cell_variables = {
            key: variable
            for key, variable in variables.items()
            if all(name in self.cells for name in extract_column_names(key))
        }
        cell_indices = np.arange(len(self.cells))

        def get_column(name: str) -> Column:
            return Column(self.cells[name], cell_indices)

        evaluator = Evaluator(get_column, self.cells.index, cell_indices, constants)
        return evaluator.evaluate_fitted_variables(cell_variables)

    def build_cell_index(self) -> pd.MultiIndex:
        """Return the (item, node) labels of the cells, in cell order."""
        labels = [to_label_array(self.nodes), to_label_array(self.items)]
        return pd.MultiIndex.from_product(labels, names=["node", "item"]).swaplevel()

    def read_responses(self, data: pd.DataFrame, layout: Layout) -> ResponseData:
        """Read the responses and covariates of a table that has some or all of the items."""
        tree_indices = dict(zip(map(str, self.items), self.item_tree_indices, strict=True))

        def get_categories(item: Label) -> tuple[Label, ...]:
            return self.trees[tree_indices[str(item)]].categories

        responses = read_responses(data, layout, get_categories)
        item = responses.item.recode_levels(Factor(self.items, np.empty(0)), "item")
        category_codes = self.reverse_categories(item.codes, responses.category)
        responses = replace(responses, item=item, category=category_codes)

        table = Table(data)
        for name in self.covariates:
            validate_no_missing_codes(table[name], f"Column {format_value(name)}", layout.missing)
        # Copy the covariates, so that later changes to `data` do not affect the model.
        columns = {name: table[name].array.copy() for name in self.covariates}
        person_codes = np.zeros(len(data), dtype=np.int32)
        person_codes[responses.record] = responses.person.codes
        columns["person"] = Factor(responses.person.levels, person_codes).to_pandas()
        return ResponseData(self, pd.DataFrame(columns, index=data.index), responses)

    def read_new_responses(
        self, data: pd.DataFrame, *, require_responses: bool = False
    ) -> ResponseData:
        """Read new data in the fitted layout. Items may be absent, but none may be unknown.

        With `require_responses`, a table that has no column of responses is an error.
        """
        table = Table(convert_to_pandas(data))
        is_long = self.layout.item is not None
        response_columns = [self.layout.response] if is_long else self.items
        if require_responses and not any(label in table for label in response_columns):
            raise StanirtError(
                "The new data has no responses: it has none of the columns "
                f"{format_list(response_columns)}. Its columns are "
                f"{format_list(table.column_labels, 12)}."
            )
        return self._read_new_long_table(table) if is_long else self._read_new_wide_table(table)

    def _read_new_long_table(self, table: Table) -> ResponseData:
        items = table.read_factor(self.layout.item).levels
        find_label_indices(items, self.items, "item", "the new data")  # rejects unknown items
        data = table.data
        # A table for prediction or simulation needs no response column.
        if self.layout.response not in table:
            data = data.assign(**{str(self.layout.response): np.nan})
        return self.read_responses(data, replace(self.layout, items=items))

    def _read_new_wide_table(self, table: Table) -> ResponseData:
        fitted_columns = {str(label) for label in (*self.items, *self.layout.other_columns)}
        unknown_columns = [
            label for label in table.column_labels if str(label) not in fitted_columns
        ]
        if unknown_columns:
            raise StanirtError(
                f"Unknown item {format_list(unknown_columns)} in the new data: the fitted data "
                "has no such column. Correct its name, or remove it if it is not an item. The "
                f"fitted items are {format_list(self.items)}."
            )
        data = table.data
        if absent_items := [item for item in self.items if item not in table]:
            missing_responses = pd.DataFrame(np.nan, index=data.index, columns=absent_items)
            data = pd.concat([data, missing_responses], axis=1)
        return self.read_responses(data, self.layout)


@dataclass(frozen=True, eq=False)
class ResponseData:
    """The contents of one response table, coded with an instrument."""

    instrument: Instrument
    records: pd.DataFrame  # by record of the table: the person and `instrument.covariates`
    responses: Responses

    def drop_missing(self) -> ResponseData:
        return replace(self, responses=self.responses.drop_missing())

    def expand_decisions(self, mappings: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the response index, node index and outcome of each model row.

        `mappings` is trees by categories by nodes, in the coding of the model's family.
        """
        _, category_count, node_count = mappings.shape
        tree_indices = self.instrument.item_tree_indices[self.responses.item.codes]
        tree_category_index = tree_indices * category_count + self.responses.category
        return expand_responses(tree_category_index, mappings.reshape(-1, node_count))

    def expand_all_nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the response index and node index of every pair, whether reached or not."""
        shape = (len(self.responses.record), len(self.instrument.nodes))
        response_indices, node_indices = np.indices(shape)
        return response_indices.ravel(), node_indices.ravel()

    def get_cell_indices(
        self, response_indices: np.ndarray, node_indices: np.ndarray
    ) -> np.ndarray:
        """Return the cell of each pair of a response and a node."""
        item_count = len(self.instrument.items)
        return self.responses.item.codes[response_indices] + item_count * node_indices

    def create_evaluator(
        self, record_indices: np.ndarray, cell_indices: np.ndarray, constants: ScalingConstants
    ) -> Evaluator:
        """Return an expression evaluator for model rows that each pair a record with a cell."""
        cells = self.instrument.cells
        records = self.records

        def get_column(name: str) -> Column:
            if name in cells:
                return Column(cells[name], cell_indices)
            if name in records:
                return Column(records[name], record_indices)
            # The only other valid name is that of the person column.
            return Column(records["person"], record_indices)

        def list_units(names: Collection[str]) -> Iterator[np.ndarray]:
            item_count = len(self.instrument.items)
            node_indices, item_indices = np.divmod(cell_indices, item_count)
            if all(name in cells for name in names):
                yield from (item_indices, node_indices, cell_indices)
                return
            yield records["person"].cat.codes.to_numpy(np.int64)[record_indices]
            response_keys = [record_indices, item_indices]
            _, response_indices = find_unique_rows(response_keys, len(record_indices))
            yield response_indices

        return Evaluator(get_column, records.index, record_indices, constants, list_units)

    def find_first_records(self) -> np.ndarray:
        """Return the index of each person's first record."""
        _, first_records = np.unique(self.records["person"].cat.codes, return_index=True)
        return first_records

    def get_response_labels(self) -> dict[str, np.ndarray]:
        """Return the person, item and, if present, occasion label of each response."""
        responses = self.responses
        labels = {"person": responses.person.labels, "item": responses.item.labels}
        if responses.occasion is not None:
            labels["occasion"] = responses.occasion.labels
        return labels
