"""Plots of trees, models and fits, drawn with matplotlib.

Each function draws on the axes ``ax``, or on a new figure sized for its content, and returns the
axes.
"""

from stanirt.plots.conditional import conditional_effects
from stanirt.plots.effects import coefficients, correlations
from stanirt.plots.estimates import abilities, comparison, items, nodes, shrinkage
from stanirt.plots.measurement import (
    category_curves,
    expected_scores,
    information,
    item_curves,
    person_item_map,
)
from stanirt.plots.plate_diagram import plate
from stanirt.plots.predictive import check, score_distribution, subject_intervals
from stanirt.plots.tree_diagram import tree

__all__ = [
    "abilities",
    "category_curves",
    "check",
    "coefficients",
    "comparison",
    "conditional_effects",
    "correlations",
    "expected_scores",
    "information",
    "item_curves",
    "items",
    "nodes",
    "person_item_map",
    "plate",
    "score_distribution",
    "shrinkage",
    "subject_intervals",
    "tree",
]
