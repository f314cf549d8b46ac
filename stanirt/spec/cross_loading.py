"""A further trait at some cells, beside the one that the person term gives them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from stanirt.formula.terms import Role
from stanirt.formula.variables import Factor, VariableMap, get_factor

# The variables from which `CrossLoading` finds a row's cell.
CELL_KEYS = ("item", "node")


@dataclass(frozen=True, eq=False)
class CrossLoading:
    """The summand ``weight * slope * trait`` of the linear predictor.

    The person term is ``(0 + trait | person)``. Every term that acts on the traits, such as a
    latent regression, therefore applies to this summand once ``trait`` is replaced by its own.

    Attributes
    ----------
    name
        ``"content"``, ``"acquiescence"`` or the name of a style.
    traits, weights
        The trait and the fixed weight of each cell. A cell without the summand has the weight 0.
    slope_role
        The role of the terms that give the slope, or None if that is 1.
    """

    name: str
    traits: Factor
    weights: np.ndarray
    slope_role: Literal["discrimination", "loading"] | None

    @property
    def roles(self) -> tuple[Role, ...]:
        """The roles of the terms that apply to this summand."""
        if self.slope_role is None:
            return "trait_mean", "sd_ratio"
        return "trait_mean", "sd_ratio", self.slope_role

    def get_weights(self, variables: VariableMap) -> np.ndarray:
        """Return the weight of each row."""
        return self.weights[find_cell_indices(variables)]

    def substitute_trait(self, variables: VariableMap) -> VariableMap:
        """Return the rows' variables, with this summand's trait in place of their own."""
        return variables | {"trait": self.traits.take(find_cell_indices(variables))}


def find_cell_indices(variables: VariableMap) -> np.ndarray:
    """Return the cell of each row."""
    items = get_factor(variables, "item")
    return variables["node"].key * np.int64(len(items.levels)) + items.codes
