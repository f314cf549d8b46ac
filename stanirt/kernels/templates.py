"""Rendering of the templates in ``stan/``. A program's source depends only on its name."""

import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import jinja2
import jinja2.ext

from stanirt.families import FAMILIES

# An indented template line that can expand to several lines: an include or an expression.
EXPANDING_LINE = re.compile(r"^( +)(\{% include .*|.*\{\{.*)$", flags=re.MULTILINE)


@dataclass(frozen=True)
class ProgramTemplate:
    """A template's path relative to ``stan/``, and the variables that select its blocks."""

    path: str
    context: dict[str, str | bool] = field(default_factory=dict)


class IndentationExtension(jinja2.ext.Extension):
    """Indents all the output of a template line like the line itself, which Jinja does not do."""

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        if name is None or not name.endswith(".stan"):
            return source  # A macro's output is indented where it is called.
        replacement = r'{% filter indent("\1", first=true) %}\2\n{% endfilter %}'
        return EXPANDING_LINE.sub(replacement, source)


def _list_programs() -> dict[str, ProgramTemplate]:
    """Return the template of every family's joint kernels and of the marginal kernels, by name."""
    programs = {}
    for family in FAMILIES.values():
        for kernel in family.joint_kernels:
            context: dict[str, str | bool] = {
                "snippet": kernel.snippet,
                "layout": kernel.layout,
                "has_trait_multipliers": kernel.has_trait_multipliers,
                "has_coupled_rows": family.has_coupled_rows,
            }
            programs[kernel.name] = ProgramTemplate("joint.stan", context)
    general_context = {"snippet": "families/general.stan", "layout": "general"}
    programs["general"] = ProgramTemplate(
        "joint.stan", general_context | {"has_trait_multipliers": True}
    )
    programs["integrated_binomial"] = ProgramTemplate("marginal/binomial.stan")
    for variant in ("traits", "general"):
        context = {"variant": variant, "has_dense_map": True}
        programs[f"integrated_{variant}"] = ProgramTemplate("marginal/traits.stan", context)
    programs["normal"] = ProgramTemplate("marginal/normal.stan")
    return programs


PROGRAMS = _list_programs()


def get_template_directory() -> Path:
    """Return ``stanirt/_stan`` in an installed wheel, or ``stan/`` in a checkout."""
    package_directory = Path(__file__).parent.parent
    installed_directory = package_directory / "_stan"
    if installed_directory.is_dir():
        return installed_directory
    return package_directory.parent / "stan"


def create_environment(*extensions: type[jinja2.ext.Extension]) -> jinja2.Environment:
    """Return a Jinja environment that loads the templates in ``stan/``."""
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(get_template_directory()),
        extensions=extensions,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )


@cache
def render_program(name: str) -> str:
    """Return the source of the program `name` as one self-contained Stan file."""
    template = PROGRAMS[name]
    environment = create_environment(IndentationExtension)
    return environment.get_template(template.path).render(template.context)
