"""Draw a model as a directed graph in plate notation."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyBboxPatch
from matplotlib.text import Text

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_count
from stanirt.data.response_data import ResponseData
from stanirt.formula.parser import strip_backticks
from stanirt.plots.arguments import SupportsSpec
from stanirt.plots.axes import CHARACTER_WIDTH, draw_diagram_node, prepare_axes, style_axes
from stanirt.plots.colours import DARK_GREY, PLATE_COLOUR
from stanirt.plots.text import compute_text_width, format_label
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.parameters import ParameterSpec, list_parameters

MAX_NAME_WIDTH = 20
# The y coordinates of the graph's three layers. The axis points down.
HYPERPARAMETER_Y = 0.2
PARAMETER_Y = 1
RESPONSE_Y = 2
PLATE_HALF_WIDTH = 0.44


@dataclass(frozen=True)
class _Variable:
    name: str
    plate_label: str = ""  # empty for a scalar, which has no plate
    parents: tuple[str, ...] = ()


def plate(model: SupportsSpec, ax: Axes | None = None) -> Axes:
    """Draw a model's parameters and their dependencies in plate notation.

    Parameters
    ----------
    model : IRTree, Ordinal, Model, StudentAbility or Fit
        The model, or a fit of it.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the diagram.

    Examples
    --------
    >>> import stanirt as si
    >>> ax = si.plots.plate(si.StudentAbility([1, 0, 10, 4], 10))
    >>> ax.figure.savefig("model.png")
    """
    spec = getattr(model, "spec", None)
    if not isinstance(spec, ModelSpec):
        raise StanirtError(f"model must be a stanirt model or a Fit; got {type(model).__name__}.")
    parameters = _list_likelihood_parameters(spec)
    # A parameter spans one column per parent.
    column_spans = np.array([max(1, len(parameter.parents)) for parameter in parameters])
    centres = np.cumsum(column_spans) - column_spans / 2
    column_count = column_spans.sum()
    diagram_centre = column_count / 2
    has_parents = any(parameter.parents for parameter in parameters)
    width = max(3.5, _compute_column_width(parameters) * column_count)

    ax = prepare_axes(ax, width, 4 if has_parents else 3)
    response = _get_response_variable(spec)
    _draw_plate(ax, diagram_centre, RESPONSE_Y, response.plate_label, diagram_centre)
    response_node = _draw_node(ax, diagram_centre, RESPONSE_Y, response.name, is_observed=True)
    for x, parameter in zip(centres, parameters, strict=True):
        if parameter.plate_label:
            _draw_plate(ax, x, PARAMETER_Y, parameter.plate_label, diagram_centre)
        parameter_node = _draw_node(ax, x, PARAMETER_Y, parameter.name)
        _draw_arrow(ax, parameter_node, response_node)
        for index, parent in enumerate(parameter.parents):
            parent_x = x + index - (len(parameter.parents) - 1) / 2
            parent_node = _draw_node(ax, parent_x, HYPERPARAMETER_Y, parent)
            _draw_arrow(ax, parent_node, parameter_node)
    ax.set(xlim=(-0.05, column_count + 0.05), ylim=(2.5, -0.1 if has_parents else 0.6))
    ax.set_axis_off()
    return style_axes(ax)


def _list_likelihood_parameters(spec: ModelSpec) -> list[_Variable]:
    """Return the parameters on which the response depends directly, from left to right."""
    parameters = list_parameters(spec)
    return [
        _Variable(parameter.name, _format_plate_label(spec, parameter), parameter.parents)
        for kind in ("coefficient", "effect", "sigma")
        for parameter in parameters
        if parameter.kind == kind
    ]


def _format_plate_label(spec: ModelSpec, parameter: ParameterSpec) -> str:
    if parameter.kind == "effect":
        return format_count(parameter.shape[0], "level")
    if parameter.kind == "coefficient" and parameter.shape[0] > 1:
        return format_count(parameter.shape[0], "term")
    if parameter.kind == "sigma" and spec.sigma_by:
        factor_name = strip_backticks(spec.sigma_by.removeprefix("|"))
        return f"{parameter.shape[0]:,} by {factor_name}"
    return ""


def _get_response_variable(spec: ModelSpec) -> _Variable:
    if isinstance(spec.data, ResponseData):
        return _Variable("response", format_count(len(spec.data.responses.record), "response"))
    return _Variable(strip_backticks(spec.data.response), format_count(len(spec.frame), "row"))


def _compute_column_width(parameters: list[_Variable]) -> float:
    """Return the width in inches that accommodates the longest name."""
    names = [name for parameter in parameters for name in (*parameter.parents, parameter.name)]
    name_widths = [compute_text_width(format_label(name, MAX_NAME_WIDTH)) for name in names]
    return 0.6 + CHARACTER_WIDTH * max(8, *name_widths)


def _draw_node(ax: Axes, x: float, y: float, name: str, *, is_observed: bool = False) -> Text:
    return draw_diagram_node(ax, x, y, format_label(name, MAX_NAME_WIDTH), is_observed=is_observed)


def _draw_plate(ax: Axes, x: float, y: float, label: str, diagram_centre: float) -> None:
    outline = FancyBboxPatch(
        (x - PLATE_HALF_WIDTH, y - 0.24),
        width=2 * PLATE_HALF_WIDTH,
        height=0.62,
        boxstyle="round,pad=0.02",
        fill=False,
        edgecolor=PLATE_COLOUR,
    )
    ax.add_patch(outline)
    # The arrow points towards the centre, so the label goes in the outer corner.
    is_left = x < diagram_centre
    ax.text(
        x - PLATE_HALF_WIDTH if is_left else x + PLATE_HALF_WIDTH,
        y + 0.37,
        format_label(label),
        ha="left" if is_left else "right",
        va="bottom",
        size="x-small",
        color=DARK_GREY,
    )


def _draw_arrow(ax: Axes, parent: Text, child: Text) -> None:
    arrow_style = {
        "arrowstyle": "-|>",
        "color": DARK_GREY,
        "patchA": parent.get_bbox_patch(),
        "patchB": child.get_bbox_patch(),
    }
    ax.annotate("", child.get_position(), parent.get_position(), arrowprops=arrow_style, zorder=4)
