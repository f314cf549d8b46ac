"""The log posterior density in NumPy, over the parameters that the tuned kernels decode."""

import numpy as np
from scipy import stats

from stanirt.kernels.program import Draws
from stanirt.posterior.log_prior import compute_log_priors
from stanirt.posterior.posterior import Posterior
from stanirt.posterior.predictor import PosteriorPredictor


def get_first(output, *names):
    return next(output[name] for name in names if name in output)


def read_draws(program, output):
    """Convert a reference program's sampled variables to the `Draws` of a kernel."""
    origin = program._program.origin
    spec = origin.spec
    stan_names = {name: variable for variable, name in origin.names.items()}
    draws = Draws(None)
    for group in spec.groups:
        name = stan_names.get(f"r_{group.name}", f"r_{group.name}").removeprefix("r_")
        sd_names = [f"sd_{name}_raw", f"sd_{name}"]
        if group is spec.person_group:
            sd_names = ["sd_pooled", "trait_scale", *sd_names]
        sd = np.atleast_2d(get_first(output, *sd_names))
        identity = np.eye(len(sd))[:, :, None] * np.ones(sd.shape[1])
        factor = output.get(f"L_{name}", identity)
        standardised = output[f"z_{name}"].reshape(-1, *sd.shape)
        draws.sd[group.name] = sd.copy()
        draws.cor[group.name] = np.einsum("iks,jks->ijs", factor, factor)
        draws.effects[group.name] = np.einsum("is,iks,nks->ins", sd, factor, standardised)

    coefficients = get_first(output, "b_raw", "b").copy()
    if spec.unit_traits:
        columns, traits = spec.find_scaled_terms()
        coefficients[columns] *= draws.sd[spec.person_group.name][traits]
        draws.sd["discrimination"] = output["sd_discrimination"][None]
        log_discriminations = output["sd_discrimination"] * output["z_discrimination"]
        draws.effects["discrimination"] = log_discriminations[None]
    blocks = [coefficients]
    for name in ("log_sd_ratio", "dif"):
        if name in output:
            blocks.append(get_first(output, f"{name}_free", name))
    if "content_loading" in output:
        blocks.append(get_first(output, "relative_loading", "content_loading"))
    if "guessing" in output:
        blocks.append(output["guessing_level"][None])
        draws.sd["guessing"] = output["sd_guessing"][None]
        draws.effects["guessing"] = (output["sd_guessing"] * output["z_guessing"])[None]
    draws.population = np.concatenate(blocks)
    if "sigma" in output:
        draws.sigma = np.atleast_2d(output["sigma"])
    return draws


def concatenate_parameters(spec, draws):
    """Return the free values of `draws`, as values by draws."""
    draw_count = draws.population.shape[1]
    blocks = [draws.population, *draws.sd.values(), *draws.effects.values()]
    for group in spec.groups:
        block = np.repeat(range(len(group.block_sizes)), group.block_sizes)
        blocks.append(draws.cor[group.name][np.triu(block[:, None] == block, 1)])
    if draws.sigma is not None:
        blocks.append(draws.sigma)
    return np.concatenate([block.reshape(-1, draw_count) for block in blocks])


def compute_log_posterior(spec, draws):
    """Return the log density of a single draw, up to a constant. This overwrites `draws`."""
    total = 0.0
    for name, effects in draws.effects.items():
        sd = draws.sd[name][:, 0]
        correlation = draws.cor[name][:, :, 0] if name in draws.cor else np.eye(1)
        distribution = stats.multivariate_normal(cov=correlation * np.outer(sd, sd))
        total += distribution.logpdf(effects[:, :, 0].T).sum()
    if spec.unit_traits:
        # The priors of a 2PL trait's slopes are in units of its SD, and `draws` is in logits.
        _, traits = spec.find_scaled_terms()
        total -= np.log(draws.sd[spec.person_group.name][traits]).sum()
    posterior = Posterior.from_draws(spec, draws, 1, 0)
    total += sum(compute_log_priors(posterior).values()).item()
    predictor = PosteriorPredictor(posterior, spec.frame)
    return total + predictor.compute_log_likelihood(slice(None)).sum()
