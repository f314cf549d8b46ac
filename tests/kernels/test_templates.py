"""The rendered Stan source, and the code that stanc generates from it."""

import re
import subprocess

import pytest

from stanirt.cache.toolchain import find_toolchain
from stanirt.kernels.templates import PROGRAMS, render_program

# The covariance parameters and their functions are few, so the slower array-of-structs layout is
# acceptable for them.
COVARIANCE_VARIABLE = re.compile(
    "scale_raw|group_sd|cor_factor|unconstrained|trait_sd|shrinkage"
    "|trait_factor|trait_precision|mean_coefficient|weighted_coefficient"
    "|inline_(correlation_factor|compute_group_precision).*"
)


@pytest.mark.usefixtures("programs")
@pytest.mark.parametrize("program_name", PROGRAMS)
def test_hot_path_is_struct_of_arrays_and_vectorised(program_name, tmp_path):
    (tmp_path / "model.stan").write_text(render_program(program_name))
    stanc = find_toolchain().cmdstan / "bin" / "stanc"
    command = [stanc, "--O1", "--debug-mem-patterns", "model.stan"]
    process = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)

    aos_variables = re.findall(r"(\w+): AoS$", process.stdout, flags=re.MULTILINE)
    assert aos_variables
    assert [name for name in aos_variables if not COVARIANCE_VARIABLE.fullmatch(name)] == []
    assert "log1p(" not in (tmp_path / "model.hpp").read_text()


def test_render_program_indents_included_blocks_and_macro_output():
    lines = render_program("grid").splitlines()
    assert "  int<lower=1> coefficient_count;" in lines
    assert "  vector[centring_entry_count] centring_value;" in lines
    assert "    vector[level_count] trait = rep_vector(0, level_count);" in lines
