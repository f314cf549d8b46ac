"""The schema of the JSON document in a saved file.

Every string on the left-hand side below is part of the file format and must never change. The
classes and attribute names on the right-hand side are internal, and may be renamed freely. A
field that an earlier format lacks takes its attribute's default, which is the earlier behaviour.

Four other conventions belong to the format, and the fixtures in ``tests/fixtures`` protect them:

- The key of a variable is its formula source, such as ``log(age)``. A grouping factor's key is
  ``|a`` or ``|a:b``.
- The trials of a binomial response are stored as the expression ``I(n)``.
- In a calibration, ``other_columns`` has ``sha256:`` and 8 hex digits for each unused column.
- The names passed to `create_rng` determine every draw that is made after loading.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from stanirt.data.item_options import ItemOptions
from stanirt.data.layout import Layout
from stanirt.data.regression_data import RegressionData
from stanirt.data.response_data import Instrument, ResponseData
from stanirt.data.responses import Responses
from stanirt.families import get_family
from stanirt.families.base import Family
from stanirt.families.multi_path import MultiPath
from stanirt.formula.expressions import ScalingConstants
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.terms import GroupSpec, Role, Term, TraitLoadings
from stanirt.formula.variables import Factor, Numeric
from stanirt.priors.coefficients import CommonLevel
from stanirt.priors.distributions import Prior
from stanirt.priors.resolution import Priors
from stanirt.reference.program import ReferenceOrigin, StanProgram
from stanirt.sampler.settings import Run, Settings
from stanirt.spec.cross_loading import CrossLoading
from stanirt.spec.model_spec import ModelSpec

STORED_ROLES: dict[str, Role] = {
    "base": "base",
    "mean": "trait_mean",
    "spread": "sd_ratio",
    "slope": "discrimination",
    "loading": "loading",
}


def _keep_value(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Field:
    """The attribute that a stored field holds, and the conversions between the two."""

    attribute: str
    to_stored: Callable[[Any], Any] = _keep_value
    from_stored: Callable[[Any], Any] = _keep_value


@dataclass(frozen=True)
class Record:
    """The class that a stored record becomes, and its fields by stored name."""

    python_type: type
    fields: Mapping[str, Field]


def _define_record(python_type: type, **fields: str | Field) -> Record:
    """Return a record. A field that needs no conversion is given by its attribute name."""
    return Record(
        python_type,
        {name: Field(field) if isinstance(field, str) else field for name, field in fields.items()},
    )


def _store_family(family: Family) -> Family | str:
    """Return the name of a family, unless it has fields and is stored as a record."""
    return family if type(family) in RECORD_TAGS else family.name


def _restore_family(stored: Family | str) -> Family:
    return get_family(stored) if isinstance(stored, str) else stored


def _store_role(role: Role) -> str:
    return next(stored for stored, internal in STORED_ROLES.items() if internal == role)


def _store_constants(constants: ScalingConstants) -> dict[str, tuple[float, ...]]:
    """Spell each key as ``scale(age) v0``: the expression, and the token index of the call."""
    return {f"{source} v{index}": moments for (source, index), moments in constants.items()}


def _restore_constants(stored: dict[str, tuple[float, ...]]) -> ScalingConstants:
    constants = {}
    for key, moments in stored.items():
        source, _, index = key.rpartition(" v")
        constants[source, int(index)] = moments
    return constants


RECORDS = {
    "Answers": _define_record(
        Responses,
        person="person",
        item="item",
        occasion="occasion",
        category="category",
        record="record",
    ),
    "CommonLevel": _define_record(CommonLevel, columns="columns", prior="prior"),
    "CrossLoading": _define_record(
        CrossLoading, name="name", traits="traits", weights="weights", slope_role="slope_role"
    ),
    "Description": _define_record(
        ModelSpec,
        family=Field("family", _store_family, _restore_family),
        formula="formula",
        population="population",
        groups="groups",
        priors="priors",
        constants=Field("constants", _store_constants, _restore_constants),
        rows="frame",
        source="data",
        unit_traits="unit_traits",
        offset="offset",
        coefficient_basis="coefficient_basis",
        cross_loadings="cross_loadings",
    ),
    "Factor": _define_record(Factor, levels="levels", codes="codes", reference="reference"),
    "Group": _define_record(
        GroupSpec,
        name="name",
        factors="factors",
        terms="terms",
        blocks="block_sizes",
        basis="basis",
        identifies_persons="identifies_persons",
        trait_loadings="trait_loadings",
    ),
    "Instrument": _define_record(
        Instrument,
        layout="layout",
        trees="trees",
        tree_of_item="item_tree_indices",
        reversed_items="reversed_items",
        scale_of_item="item_scale",
        cells="cells",
        covariates="covariates",
        options="options",
        declared_trees="declared_trees",
        node_origins="node_origins",
    ),
    "ItemOptions": _define_record(
        ItemOptions,
        content_loading="content_loading",
        acquiescence="acquiescence",
        guessing="guessing",
        styles="styles",
    ),
    "Layout": _define_record(
        Layout,
        items="items",
        person="person",
        item="item",
        response="response",
        occasion="occasion",
        missing="missing",
        other_columns="other_columns",
    ),
    "MultiPath": _define_record(MultiPath, mappings="mappings", path_categories="path_categories"),
    "Numeric": _define_record(Numeric, values="values"),
    "Prior": _define_record(
        Prior, family="distribution", parameters="parameters", on_precision="on_precision"
    ),
    "Priors": _define_record(
        Priors,
        b="b",
        centring="centring",
        sd="sd",
        cor="cor",
        sigma="sigma",
        common_levels="common_levels",
    ),
    "ReferenceOrigin": _define_record(
        ReferenceOrigin,
        spec="spec",
        names="names",
        auxiliary_variables="auxiliary_variables",
        labelled_variables="labelled_variables",
        response_digest="response_digest",
    ),
    "Regression": _define_record(
        RegressionData,
        response="response",
        trials="trials",
        sigma_by="sigma_by",
        row_labels="row_labels",
        pooling="pooling",
        response_levels="response_levels",
    ),
    "Rows": _define_record(
        ModelFrame,
        variables="variables",
        outcome="outcome",
        trials="trials",
        observation="observation",
    ),
    "Run": _define_record(
        Run,
        program="program",
        settings="settings",
        attempts="attempts",
        seconds="seconds",
        versions="versions",
        options="options",
    ),
    "Settings": _define_record(
        Settings,
        seed="seed",
        chains="chains",
        draws="draws",
        warmup="warmup",
        target_accept="target_accept",
        max_treedepth="max_treedepth",
        metric="metric",
        step_size="step_size",
        adapts_step_size="adapts_step_size",
    ),
    "StanProgram": _define_record(
        StanProgram,
        code="code",
        data=Field("data", json.dumps, json.loads),
        coords="coords",
        dims="dims",
        origin="origin",
    ),
    "Survey": _define_record(
        ResponseData, instrument="instrument", records="records", answers="responses"
    ),
    "Term": _define_record(
        Term,
        label="label",
        factors="factors",
        numerics="numerics",
        coding="coding",
        columns="columns",
        contrasted="contrasted",
        role=Field("role", _store_role, STORED_ROLES.__getitem__),
        parameter="parameter",
        basis="basis",
        traits="traits",
        uncentred="uncentred",
    ),
    "TraitLoadings": _define_record(
        TraitLoadings, weights="weights", covariate_terms="covariate_terms"
    ),
}
RECORD_TAGS = {record.python_type: tag for tag, record in RECORDS.items()}
