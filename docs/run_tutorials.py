"""Run the tutorials' code, and rewrite the output and the figures that their pages show.

Usage, from the root of a checkout: python -m docs.run_tutorials [NAME ...]

A page's ``python`` blocks run in order. What a block prints, and the value of its last expression,
becomes the ``text`` block after it. A block that ends with a plot is followed by an image, to which
the figure is saved.
"""

import ast
import contextlib
import io
import re
import sys
import tempfile
import textwrap
import warnings
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib import pyplot
from matplotlib.axes import Axes

import stanirt as si

TUTORIAL_DIRECTORY = Path(__file__).resolve().with_name("tutorials")
CELL_PATTERN = re.compile(
    r"```python\n(?P<code>.*?)```\n"
    r"(?:\n```text\n(?P<output>.*?)```\n)?"
    r"(?P<image>\n!\[[^\]]*\]\((?P<file_name>[^)]+)\)\n)?",
    re.DOTALL,
)
DISPLAY_OPTIONS = {"display.width": 100, "display.max_columns": 20}


def run_cell(code, namespace):
    """Run `code`, and return its output and the value of its last expression, if it has one."""
    module = ast.parse(code)
    last_expression = module.body.pop().value if isinstance(module.body[-1], ast.Expr) else None
    output = io.StringIO()
    value = None
    with (
        contextlib.redirect_stdout(output),
        warnings.catch_warnings(record=True, action="always", category=si.StanirtWarning) as caught,
    ):
        exec(compile(module, "<tutorial>", "exec"), namespace)
        if last_expression is not None:
            value = eval(compile(ast.Expression(last_expression), "<tutorial>", "eval"), namespace)
        if value is not None and not isinstance(value, Axes):
            print(value)
    messages = [
        textwrap.fill(
            f"{warning.category.__name__}: {warning.message}", 100, subsequent_indent="  "
        )
        + "\n"
        for warning in caught
        if issubclass(warning.category, si.StanirtWarning)
    ]
    return "".join([*messages, output.getvalue()]), value


def run_page(page, figure_directory):
    """Return the Markdown text `page` with new output, and the variables that its code defined."""
    namespace = {}

    def replace_output(match):
        output, value = run_cell(match["code"], namespace)
        if isinstance(value, Axes):
            value.figure.savefig(figure_directory / match["file_name"], dpi=100)
            pyplot.close(value.figure)
        output = re.sub(r" +\n", "\n", output)
        output_block = f"\n```text\n{output}```\n" if output else ""
        return f"```python\n{match['code']}```\n{output_block}{match['image'] or ''}"

    with (
        tempfile.TemporaryDirectory() as working_directory,
        contextlib.chdir(working_directory),
        pd.option_context(DISPLAY_OPTIONS),
    ):
        return CELL_PATTERN.sub(replace_output, page), namespace


def main():
    matplotlib.use("Agg")
    paths = [TUTORIAL_DIRECTORY / f"{name}.md" for name in sys.argv[1:]]
    for path in paths or sorted(TUTORIAL_DIRECTORY.glob("*.md")):
        page, _ = run_page(path.read_text(encoding="utf-8"), TUTORIAL_DIRECTORY)
        path.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
