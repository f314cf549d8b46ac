"""The shapes of a compiled program's output, which a run of one iteration reveals."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from stanirt.cache.stanc import format_runtime_error, run_command
from stanirt.core.errors import StanirtError
from stanirt.kernels.program import StanOutput
from stanirt.reference.posterior import Shape
from stanirt.reference.program import StanProgram
from stanirt.runtime.deadline import Deadline
from stanirt.runtime.pool import pool
from stanirt.sampler.chains import write_data

PROBE_ARGUMENTS = (
    "sample num_warmup=0 num_samples=1 adapt engaged=0 algorithm=hmc engine=nuts max_depth=1 "
    "data file=data.json output file=output.csv"
)


@dataclass(frozen=True)
class OutputLayout:
    """The variables in the columns of Stan's output.

    A complex variable, or an array of tuples, is a vector whose labels are in `components`.
    """

    column_count: int
    shapes: dict[str, Shape]
    components: dict[str, list[str]]

    @classmethod
    def from_columns(cls, columns: Iterable[str]) -> OutputLayout:
        """Parse column names such as ``lp__``, ``sigma`` and ``theta.3.1``."""
        suffixes_by_name: dict[str, list[str]] = {}
        for column in columns:
            name, _, suffix = column.partition(".")
            suffixes_by_name.setdefault(name, []).append(suffix)
        shapes = {}
        components = {}
        for name, suffixes in suffixes_by_name.items():
            if name.endswith("__"):
                continue
            last_indices = suffixes[-1].split(".") if suffixes[-1] else []
            if all(map(str.isdigit, last_indices)):
                shapes[name] = tuple(map(int, last_indices))
            else:
                shapes[name] = (len(suffixes),)
                components[name] = suffixes
        return cls(sum(map(len, suffixes_by_name.values())), shapes, components)

    def label_components(self, program: StanProgram) -> StanProgram:
        """Return `program` with a dimension for each variable of `components`."""
        coords = dict(program.coords)
        dims = dict(program.dims)
        for name, labels in self.components.items():
            coords[f"{name}_component"] = np.array(labels, dtype=object)
            dims[name] = (f"{name}_component",)
        return replace(program, coords=coords, dims=dims)

    def reshape_output(self, output: StanOutput) -> dict[str, np.ndarray]:
        """Return views of the draws in each variable's shape. Stan's order is column-major."""
        values = {}
        for name, shape in self.shapes.items():
            reversed_draws = output[name].reshape(*shape[::-1], -1)
            values[name] = np.moveaxis(reversed_draws.T, 0, -1)
        return values


def probe_output(
    executable: Path, program: StanProgram, seed: int, deadline: Deadline
) -> OutputLayout:
    """Run one iteration, and return its layout. Invalid data or indices raise a `StanirtError`."""
    command = [str(executable), *PROBE_ARGUMENTS.split(), "random", f"seed={seed}"]
    with pool.borrow_worker() as (_, directory):
        try:
            write_data(program.data, directory / "data.json")
        except OSError as error:
            raise StanirtError(
                f"Could not write the data to {directory}: {error.strerror}. Set TMPDIR to a "
                "directory with free space."
            ) from error
        result = run_command(command, directory, "checking the data", deadline)
        if result.returncode == 0:
            with (directory / "output.csv").open() as file:
                header = next(line for line in file if not line.startswith("#"))
            return OutputLayout.from_columns(header.strip().split(","))
    console_output = result.stderr or f"It exited with the status {result.returncode}."
    raise StanirtError(
        "The Stan program could not start. Correct its code or data: "
        + format_runtime_error(console_output, program.code)
    )
