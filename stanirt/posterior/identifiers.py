"""Names of scalar parameters, in the conventions of stanirt and of brms."""

import re
from collections.abc import Collection

# The characters that brms deletes from a term's label, and those that it replaces.
BRMS_TRANSLATION = str.maketrans(
    dict.fromkeys(" ()[],\"'?")
    | {"+": "P", "-": "M", "*": "MU", "/": "D", "^": "E", "=": "EQ", "$": "USD"}
)
# A logical value, as the level of a term (x[True]) or of a grouping factor (True, a:True).
LOGICAL_LEVEL = re.compile(r"(?<![^:\[])(True|False)(?![^:\]])")


def format_parameter_name(name: str, labels: tuple[object, ...]) -> str:
    """Return ``name[label, ...]``, or only `name` for a scalar."""
    return f"{name}[{', '.join(map(str, labels))}]" if labels else name


def format_brms_name(
    name: str, labels: tuple[object, ...], group_names: Collection[str] = ()
) -> str:
    """Return the name that ``variables()`` lists for the same parameter of a brms fit.

    `group_names` distinguishes the SD of a group named ``ratio`` from the subpopulations' ratio.
    """
    # R's parser reads ** as ^.
    terms = [str(label).replace("**", "^").translate(BRMS_TRANSLATION) for label in labels]
    if name == "b":
        return f"b_{terms[0]}"
    is_sd_ratio = name == "sd_ratio" and "ratio" not in group_names
    if name.startswith(("sd_", "cor_")) and terms and not is_sd_ratio:
        return "__".join([name, *terms])
    if name.startswith("r_"):
        level = re.sub(r"[ \t\r\n]", ".", str(labels[0]))
        is_interaction = ":" in name
        if is_interaction:
            level = level.replace(":", "_")
        return f"{name}[{level},{terms[1]}]"
    return format_parameter_name(name, labels)


def capitalise_logicals(labels: tuple[object, ...]) -> tuple[object, ...]:
    """Return the labels with the levels of logical columns as R spells them: TRUE and FALSE."""
    return tuple(LOGICAL_LEVEL.sub(lambda match: match[0].upper(), str(label)) for label in labels)
