"""Sphinx configuration. Build the site with ``sphinx-build docs build/docs``."""

from sphinx.util import logging

import stanirt

project = "stanirt"
release = stanirt.__version__

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
templates_path = ["_templates"]
exclude_patterns = ["_templates"]

# Generate GitHub's heading anchors, so that links such as trees.md#formulas work in both.
myst_heading_anchors = 3
# Indented blocks contain equations and directory listings, not Python.
highlight_language = "none"

# Generate one page per name in __all__, under its public import path.
autosummary_ignore_module_all = False
autosummary_imported_members = True
autodoc_member_order = "groupwise"
# The numpydoc sections state the types, so signatures omit the annotations.
autodoc_typehints = "none"
# autoclass documents the members; numpydoc's table would duplicate them.
numpydoc_show_class_members = False
numpydoc_class_members_toctree = False
# Render `name` as a link if it is a documented object, and as code otherwise.
default_role = "py:obj"

html_theme = "furo"
html_title = f"stanirt {release}"
html_show_copyright = False


def check_api_coverage(app, environment):
    """Warn about each public name without an API entry, which autosummary omits silently."""
    documented_names = environment.domains["py"].objects
    for module in (stanirt, stanirt.cache, stanirt.datasets, stanirt.plots):
        for name in module.__all__:
            public_path = f"{module.__name__}.{name}"
            if public_path not in documented_names:
                logging.getLogger(__name__).warning("The API reference omits %s.", public_path)


def setup(app):
    app.connect("env-check-consistency", check_api_coverage)
