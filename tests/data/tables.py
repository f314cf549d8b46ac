"""The response table that the tests of this package modify."""

import stanirt as si
from tests.simulated import simulate_rasch

TREE = si.Tree.linear([1, 2, 3, 4])
WIDE_TABLE = simulate_rasch(TREE, 30, 4)
ITEMS = list(WIDE_TABLE.columns)
LONG_LAYOUT = {"person": "id", "item": "question", "response": "answer"}


def replace_responses(persons, item, value):
    """Return a copy of WIDE_TABLE in which `persons` respond to `item` with `value`."""
    table = WIDE_TABLE.astype(object)
    table.loc[persons, item] = value
    return table
