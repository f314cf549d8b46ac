"""Evaluation of a model's exported Stan program at given raw values, with CmdStan's methods.

Stan's log density is over the raw values. To compare it with a density over the model's parameters,
the tests compute the Jacobian of Stan's output by finite differences.
"""

import json
import subprocess

import numpy as np
import pandas as pd
from scipy import stats

from stanirt.cache.store import ensure_executable
from stanirt.kernels.selection import build_program
from stanirt.runtime.deadline import Deadline

# Priors whose parameters are not the defaults, and the same distributions in SciPy.
PRIORS = {"b": "student_t(4, 0.5, 2)", "sd": "gamma(2, 1.5)", "cor": "lkj(2)"}
COEFFICIENT_PRIOR = stats.t(4, 0.5, 2)
SD_PRIOR = stats.gamma(2, scale=1 / 1.5)

DIFFERENCE_STEP = 1e-5


class StanDensity:
    """A model's compiled program and its data, whose files are in `directory`."""

    def __init__(self, model, directory):
        self.directory = directory
        self.program = build_program(model.spec)
        kernel = model.to_stan(optimized=True)
        self.executable = ensure_executable(self.program.name, kernel.code, Deadline()).file
        self.data = kernel.data
        self.write_data(self.data)
        self.parameter_sizes = get_parameter_sizes(self.program.name, self.data)
        self.parameter_count = sum(self.parameter_sizes.values())

    def write_data(self, data):
        (self.directory / "data.json").write_text(json.dumps(data))

    def compute_log_density(self, raw):
        return self._run_cmdstan(raw, "log_prob constrained_params=raw.json")["lp__"]

    def compute_output(self, raw):
        """Return Stan's variables in the format of the sampler's output, with one draw."""
        method = "sample algorithm=fixed_param num_samples=1 num_warmup=0 adapt engaged=0"
        draw = self._run_cmdstan(raw, f"{method} init=raw.json")
        by_variable = draw.groupby(lambda column: column.partition(".")[0])
        return {name: values.to_numpy(float, copy=True)[:, None] for name, values in by_variable}

    def compute_log_jacobian(self, raw, variable_names):
        """Return the log Jacobian of the map from `raw` to the model's parameters.

        Those are the SDs, the correlations and `variable_names`. It uses central differences.
        """
        differences = []
        for step in DIFFERENCE_STEP * np.eye(len(raw)):
            forward = concatenate_parameters(self.compute_output(raw + step), variable_names)
            backward = concatenate_parameters(self.compute_output(raw - step), variable_names)
            differences.append(forward - backward)
        return np.linalg.slogdet(np.array(differences) / (2 * DIFFERENCE_STEP)).logabsdet

    def _run_cmdstan(self, raw, method_arguments):
        """Write `raw` to raw.json, run the program and return the first row of its output."""
        offsets = np.cumsum(list(self.parameter_sizes.values()))
        vectors = np.split(raw, offsets[:-1])
        parameters = {
            name: vector.tolist()
            for name, vector in zip(self.parameter_sizes, vectors, strict=True)
        }
        (self.directory / "raw.json").write_text(json.dumps(parameters))
        arguments = f"{method_arguments} data file=data.json output file=out.csv sig_figs=18"
        command = [self.executable, *arguments.split()]
        subprocess.run(command, cwd=self.directory, check=True, capture_output=True)
        return pd.read_csv(self.directory / "out.csv", comment="#").iloc[0]


def get_parameter_sizes(program_name, data):
    """Return the length of each vector in the program's parameters block, in order."""
    if program_name == "integrated_binomial":
        return {"location_raw": 1, "scale_raw": 1}
    if program_name == "normal":
        return {
            "b_raw": data["coefficient_count"],
            "sigma_raw": data["sigma_count"],
            "scale_raw": data["covariance_parameter_count"],
            "location_raw": data["location_count"],
        }
    return {
        "location_raw": data["location_count"],
        "scale_raw": data["covariance_parameter_count"],
        "main_raw": data["level_count"] * data["term_count"],
    }


def compute_correlation_matrix(output):
    """Return the block-diagonal correlation matrix of all groups' terms."""
    cholesky_factor = output["cor_factor"].reshape(len(output["group_sd"]), -1).T
    return cholesky_factor @ cholesky_factor.T


def concatenate_parameters(output, variable_names):
    """Return the SDs, the correlations within blocks, and `variable_names` as one vector."""
    sd = output["group_sd"][:, 0]
    correlations = compute_correlation_matrix(output)[np.tril_indices(len(sd), -1)]
    variables = [output[name][:, 0] for name in variable_names if name in output]
    return np.concatenate([sd, correlations[correlations != 0], *variables])


def compute_covariance_log_prior(sd, correlation_matrix):
    """Return the log density of `PRIORS`. That of LKJ(2) is the log determinant."""
    return SD_PRIOR.logpdf(sd).sum() + np.linalg.slogdet(correlation_matrix).logabsdet


def assert_equal_up_to_constant(density, compute_expected, variable_names):
    """Compare Stan's log density with ``compute_expected(output)`` at three random points."""
    differences = []
    for raw in np.random.default_rng(2).normal(size=(3, density.parameter_count)):
        log_jacobian = density.compute_log_jacobian(raw, variable_names)
        expected = compute_expected(density.compute_output(raw))
        differences.append(density.compute_log_density(raw) - log_jacobian - expected)
    assert np.ptp(differences) < 1e-5
