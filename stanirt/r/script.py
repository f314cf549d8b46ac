"""Output of the R script and the data file that fit a model with brms."""

from pathlib import Path

import jinja2
import pandas as pd

from stanirt import __version__
from stanirt.core.errors import StanirtError
from stanirt.io.files import PathLike, write_atomically
from stanirt.r.identifiers import format_string_vector, quote_string
from stanirt.r.translation import BrmsModel
from stanirt.spec.model_spec import ModelSpec

TEMPLATE_PATH = Path(__file__).with_name("model.R.jinja")


def write_script(spec: ModelSpec, output_directory: PathLike) -> None:
    """Write model.R and data.csv, and create `output_directory` if it does not exist."""
    model = BrmsModel(spec)
    script = _render_script(model)
    directory = Path(output_directory).expanduser()
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StanirtError(
            f"Could not create the output directory {directory}: {error.strerror}. "
            "Pass the path of a writable directory."
        ) from error
    with write_atomically(directory / "data.csv") as temporary_path:
        pd.DataFrame(model.formula_builder.columns).to_csv(temporary_path, index=False)
    with write_atomically(directory / "model.R") as temporary_path:
        temporary_path.write_text(script)


def _render_script(model: BrmsModel) -> str:
    source = TEMPLATE_PATH.read_text()
    template = jinja2.Template(source, trim_blocks=True, keep_trailing_newline=True)
    factor_levels = model.formula_builder.factor_levels
    centring_option = "center = TRUE" if model.is_centred else "center = FALSE"
    return template.render(
        version=__version__,
        original_formula=quote_string(model.spec.formula),
        factor_levels={
            name: format_string_vector(levels) for name, levels in factor_levels.items()
        },
        formulas=model.formulas,
        formula_option="nl = TRUE" if model.is_nonlinear else centring_option,
        family=model.family_call,
        priors=model.prior_builder.calls,
        stanvars=model.prior_builder.stanvars,
        derived_draws=model.derived_draws,
        transforms=model.transforms,
    )
