"""The options of an item model that add paths to its categories, or traits to its nodes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.core.labels import to_list, to_unique_labels
from stanirt.core.validation import validate_choice

type Acquiescence = Literal["shift", "mixture"] | None

type Styles = str | Iterable[str] | Mapping[str, Iterable[float] | None] | None
"""The names of standard styles, or the scoring weights of each style."""

type StyleWeights = tuple[tuple[str, tuple[float, ...] | None], ...]
"""Each style's name with its scoring weights, which are None for a standard style."""

STANDARD_STYLES = ("extreme", "midpoint", "acquiescence")


@dataclass(frozen=True)
class ItemOptions:
    """The arguments of `IRTree` and `Ordinal` with these names."""

    content_loading: bool = False
    acquiescence: Acquiescence = None
    guessing: bool = False
    styles: StyleWeights = ()

    def __post_init__(self) -> None:
        validate_choice("content_loading", self.content_loading, (True, False))
        validate_choice("acquiescence", self.acquiescence, (None, "shift", "mixture"))
        validate_choice("guessing", self.guessing, (True, False))
        if self.guessing and (self.content_loading or self.acquiescence):
            raise StanirtError(
                "guessing=True describes a test with correct answers, so it cannot be combined "
                "with content_loading= or acquiescence=, which describe ratings."
            )

    @property
    def has_derived_nodes(self) -> bool:
        """Whether some nodes are copies of a declared node, whose trait they share."""
        return self.content_loading or self.acquiescence == "mixture"

    @property
    def has_cross_loadings(self) -> bool:
        """Whether some nodes measure more than one trait."""
        return self.content_loading or bool(self.style_traits)

    @property
    def added_traits(self) -> tuple[str, ...]:
        """The response styles that these options add."""
        return ("acquiescence",) if self.acquiescence else tuple(name for name, _ in self.styles)

    @property
    def style_traits(self) -> tuple[str, ...]:
        """The traits that have no node of their own."""
        return () if self.acquiescence == "mixture" else self.added_traits


def read_styles(styles: Styles) -> StyleWeights:
    """Validate the `styles` argument, and return it in the form of `ItemOptions.styles`."""
    if not isinstance(styles, Mapping):
        styles = dict.fromkeys(map(str, to_unique_labels(to_list(styles, "styles"), "styles")))
    names = map(str, to_unique_labels(styles, "names in styles"))
    return tuple(
        (name, _read_weights(name, weights))
        for name, weights in zip(names, styles.values(), strict=True)
    )


def _read_weights(name: str, weights: Iterable[float] | None) -> tuple[float, ...] | None:
    if weights is None:
        validate_choice("styles", name, STANDARD_STYLES)
        return None
    try:
        values = np.array(to_list(weights, "styles"), dtype=float)
    except TypeError, ValueError:
        values = np.array([np.nan])
    if values.ndim != 1 or not np.isfinite(values).all():
        raise StanirtError(
            f"The style {format_value(name)} needs a finite number for each category, such as "
            f"[1, 0, 0, 0, 1]; got {format_value(weights)}."
        )
    return tuple(values.tolist())


def compute_scoring_weights(
    name: str, weights: tuple[float, ...] | None, category_count: int
) -> np.ndarray:
    """Return a style's weight for each category of an item, as the response was given."""
    if weights is not None:
        if len(weights) != category_count:
            raise StanirtError(
                f"The style {format_value(name)} has {len(weights)} weights, but an item has "
                f"{category_count} categories. Pass one weight for each category."
            )
        return np.array(weights)
    offsets = np.arange(category_count) - (category_count - 1) / 2
    is_scored = {
        "extreme": np.abs(offsets) == offsets[-1],
        "midpoint": offsets == 0,
        "acquiescence": offsets > 0,
    }
    return is_scored[name].astype(float)
