"""Evaluation of a Stan program without a compiler, by stanli."""

import warnings

import numpy as np
import stanli

from stanirt.api.stan_output import OutputLayout


class InterpretedProgram:
    """The log density and the output of a `StanModel` at unconstrained values."""

    def __init__(self, program):
        # stanli warns when it falls back on a slower interpreter.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            self.model = stanli.Model(stan_code=program.code, data=program.data)
        self.dimension = self.model.n_unconstrained
        names, _ = self.model._column_names()
        columns = [name.replace("[", ".").replace(",", ".").rstrip("]") for name in names]
        self.layout = OutputLayout.from_columns(columns)
        self._variable_names = np.array([column.partition(".")[0] for column in columns])

    def compute_log_density(self, point):
        return self.model.log_prob_grad(point)[0]

    def compute_output(self, points):
        """Return each variable at the rows of `points`, which are on the last axis."""
        rows = np.empty((len(points), self.layout.column_count))
        for point, row in zip(np.ascontiguousarray(points), rows, strict=True):
            # stanli has no public call for Stan's write_array, so its version is pinned.
            status = stanli._lib.stanli_wa_row(
                self.model._m, stanli._dptr(point), stanli._dptr(row)
            )
            assert status == 0
        output = {name: rows.T[self._variable_names == name] for name in self.layout.shapes}
        return self.layout.reshape_output(output)
