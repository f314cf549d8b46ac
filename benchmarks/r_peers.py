"""Run brms's Stan program on CmdStan, and JAGS, through the interface of runs.py.

Both require Rscript on the PATH, with the package brms or rjags.
"""

import hashlib
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import stanirt as si
from benchmarks.measurement import time_call
from benchmarks.runs import RunResult, split_chains
from stanirt.cache.store import get_cache_directory
from stanirt.cache.toolchain import find_toolchain

SCRIPT_DIRECTORY = Path(__file__).parent
MONITORED_BRMS_COLUMNS = r"^(b(_|\[)|sd_|cor_|sigma|slope_sd)"


def prepare_brms(case, settings):
    return partial(_run_brms, case, settings)


def prepare_jags(case, settings):
    return partial(_run_jags, case, settings)


def _run_brms(case, settings, seed):
    with tempfile.TemporaryDirectory() as directory:
        case.build_model().write_r(directory)
        _run_r_script("export_brms.R", [], directory)
        stan_model = _compile_stan_model(Path(directory, "model.stan").read_text())
        seconds, stan_fit = time_call(
            stan_model.sample,
            f"{directory}/data.json",
            chains=settings.chains,
            parallel_chains=2,
            seed=seed,
            output_dir=directory,
            iter_warmup=settings.warmup,
            iter_sampling=settings.draws,
            show_progress=False,
        )
        draws_table = stan_fit.draws_pd()
    if case.kind in ("2pl", "graded"):
        draws_table = _derive_discriminations(draws_table, case)
    draws = draws_table.filter(regex=MONITORED_BRMS_COLUMNS).to_numpy().T
    return RunResult(split_chains(draws, settings.chains), seconds)


def _run_jags(case, settings, seed):
    with tempfile.TemporaryDirectory() as directory:
        case.table.to_csv(Path(directory, "data.csv"), index=False)
        arguments = [case.kind, settings.chains, settings.warmup, settings.draws, seed]
        output = _run_r_script("jags.R", arguments, directory)
        draws = pd.read_csv(Path(directory, "draws.csv")).to_numpy().T
    seconds = float(output.split()[-1])
    return RunResult(split_chains(draws, settings.chains), seconds)


def _run_r_script(script_name, arguments, working_directory):
    """Run a script of this package, and return its standard output."""
    command = ["Rscript", SCRIPT_DIRECTORY / script_name, *map(str, arguments)]
    process = subprocess.run(
        command, cwd=working_directory, check=True, capture_output=True, text=True
    )
    return process.stdout


def _compile_stan_model(stan_code):
    """Compile with CmdStan's default flags, as brms does, in a sibling of stanirt's cache."""
    import cmdstanpy

    si.install()
    toolchain = find_toolchain()
    os.environ["CMDSTAN"] = str(toolchain.cmdstan)
    os.environ["CXX"] = str(toolchain.compiler)
    os.environ["PATH"] += f"{os.pathsep}{toolchain.compiler.parent}"
    code_hash = hashlib.sha256(stan_code.encode()).hexdigest()[:16]
    stan_path = get_cache_directory().with_name("stanirt-benchmarks") / f"m{code_hash}.stan"
    if not stan_path.exists():
        stan_path.parent.mkdir(parents=True, exist_ok=True)
        stan_path.write_text(stan_code)
    return cmdstanpy.CmdStanModel(stan_file=stan_path)


def _derive_discriminations(draws_table, case):
    """Replace brms's log contrasts and trait SDs by the discriminations that other tools report."""
    contrasts = draws_table.filter(like="b_logslope").to_numpy()
    trait_sd = draws_table.filter(regex="^sd_").to_numpy()
    basis = case.build_model().spec.get_terms("discrimination")[0].basis
    item_count = len(case.table.columns)
    discriminations = np.exp(contrasts @ basis.T) * np.repeat(trait_sd, item_count, axis=1)
    other_draws = draws_table.filter(regex="^(?!b_logslope|sd_)")
    return other_draws.join(pd.DataFrame(discriminations).add_prefix("b_discrimination"))
