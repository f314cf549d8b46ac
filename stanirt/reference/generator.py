"""Generation of the reference program of a `ModelSpec`, with its data and labels."""

import re
from collections.abc import Sequence

import numpy as np

from stanirt.kernels.program import StanData
from stanirt.reference.coefficients import build_coefficients
from stanirt.reference.cross_loadings import build_cross_loadings
from stanirt.reference.dif import build_dif
from stanirt.reference.groups import Group, build_groups
from stanirt.reference.guessing import build_guessing
from stanirt.reference.likelihood import build_likelihood, select_rows
from stanirt.reference.program import ReferenceOrigin, StanProgram, compute_response_digest
from stanirt.reference.rendering import render_reference
from stanirt.reference.traits import build_traits
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.parameters import list_parameters

# A declaration at the top level of a block, in the layout of `render_reference`.
DECLARATION = re.compile(
    r"^  (?:array\[.*?\] )?(?:real|vector|matrix|ordered|cholesky_factor_corr)(?:<.*?>)?"
    r"(?:\[.*?\])? (\w+)",
    flags=re.MULTILINE,
)
MODEL_BLOCK = re.compile(r"^model \{.*?^\}", flags=re.MULTILINE | re.DOTALL)


def build_reference_program(spec: ModelSpec) -> StanProgram:
    """Return the program that states the posterior of `spec`, and reports its parameters."""
    data: StanData = {}
    frame = select_rows(spec)
    groups = build_groups(spec, frame, data)
    likelihood = build_likelihood(spec, frame, groups, data)
    traits = build_traits(spec, frame, groups, data)
    cross_loadings = build_cross_loadings(spec, frame, data)
    dif = build_dif(spec, frame, cross_loadings, data)
    is_generated = bool(traits and traits.rescales_slopes) or bool(dif and dif.is_linked)
    context = {
        "likelihood": likelihood,
        "coefficients": build_coefficients(spec, frame, data, is_generated=is_generated),
        "groups": groups,
        "traits": traits,
        "cross": cross_loadings,
        "guessing": build_guessing(spec, frame, data),
        "dif": dif,
    }
    json_data = {name: np.asarray(value).tolist() for name, value in data.items()}
    return _label_program(spec, render_reference(context), json_data, groups)


def _label_program(
    spec: ModelSpec, code: str, data: dict[str, object], groups: Sequence[Group]
) -> StanProgram:
    """Return the program with the names and coordinates that ``fit.idata`` has."""
    identifiers = {group.source: group.name for group in groups}
    coords: dict[str, np.ndarray] = {}
    dims = {}
    names = {}
    for parameter in list_parameters(spec):
        variable = parameter.name
        if parameter.group:
            variable = f"{parameter.name.partition('_')[0]}_{identifiers[parameter.group]}"
        if variable != parameter.name:
            names[variable] = parameter.name
        coords |= parameter.coordinates
        dims[variable] = tuple(parameter.coordinates)

    output_blocks = MODEL_BLOCK.sub("", code[code.index("\nparameters {") :])
    auxiliary_variables = [
        name for name in DECLARATION.findall(output_blocks) if name not in (*dims, "log_lik")
    ]
    # These have the shape of a reported parameter, and diagnostics name their elements.
    models = {"b_raw": "b", "dif_raw": "dif", "theta": "r_person"}
    models |= {"relative_loading": "content_loading", "logit_guessing": "guessing"}
    for group in groups:
        models |= dict.fromkeys([f"z_{group.name}", group.effects], f"r_{group.name}")
        models |= dict.fromkeys([group.sd_parameter, group.sd], f"sd_{group.name}")
        models[f"L_{group.name}"] = f"cor_{group.name}"
    dims |= {name: dims[models[name]] for name in auxiliary_variables if name in models}
    origin = ReferenceOrigin(
        spec, names, tuple(auxiliary_variables), tuple(dims), compute_response_digest(data)
    )
    return StanProgram(code, data, coords, dims, origin)
