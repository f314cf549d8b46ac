"""Run PyMC with nutpie, NumPyro and Bambi through the interface of runs.py.

Each library is imported on first use, so that only the selected peers need to be installed.
"""

import time

import numpy as np

from benchmarks import option_peer_models, peer_models
from benchmarks.cases import FORMULAS
from benchmarks.measurement import time_call
from benchmarks.runs import RunResult

MONITORED_PREFIX = "monitored"


class PyMCBackend:
    """The distributions of peer_models.py, in PyMC. Location parameters of priors are 0."""

    def __init__(self):
        import pymc

        self.pymc = pymc
        self.math = pymc.math

    def sample_normal(self, name, sd, shape):
        return self.pymc.Normal(name, 0, sd, shape=shape)

    def sample_half_normal(self, name, sd, shape):
        return self.pymc.HalfNormal(name, sd, shape=shape)

    def sample_half_student_t(self, name, shape):
        return self.pymc.HalfStudentT(name, nu=3, sigma=2.5, shape=shape)

    def sample_gamma(self, name, concentration, rate):
        return self.pymc.Gamma(name, concentration, rate)

    def sample_ordered_normal(self, name, sd, shape):
        initial_values = np.broadcast_to(np.linspace(-2, 2, shape[-1]), shape)
        transform = self.pymc.distributions.transforms.ordered
        return self.pymc.Normal(
            name, 0, sd, shape=shape, transform=transform, initval=initial_values
        )

    def sample_covariance(self, name, term_count):
        """Return the SDs, the correlation matrix's Cholesky factor, and the correlations."""
        sd_prior = self.pymc.HalfStudentT.dist(nu=3, sigma=2.5, shape=term_count)
        cholesky_factor, correlation, sd = self.pymc.LKJCholeskyCov(
            name, n=term_count, eta=1, sd_dist=sd_prior
        )
        return sd, cholesky_factor / sd[:, None], correlation[np.triu_indices(term_count, 1)]

    def observe_binomial(self, y, trials, eta):
        if trials == 1:
            self.pymc.Bernoulli("y", logit_p=eta, observed=y)
        else:
            self.pymc.Binomial("y", n=trials, logit_p=eta, observed=y)

    def observe_ordered_logistic(self, y, eta, thresholds):
        """Use each response's two adjacent thresholds, which is faster than OrderedLogistic."""
        item_count = y.shape[1]
        # Outer thresholds of -50 and 50 approximate infinity, and make six for each item.
        bound = np.full((item_count, 1), 50.0)
        padded_thresholds = self.math.concatenate([-bound, thresholds, bound], axis=1).flatten()
        lower_indices = np.arange(item_count) * 6 + y
        above_lower = self.math.sigmoid(eta - padded_thresholds[lower_indices])
        above_upper = self.math.sigmoid(eta - padded_thresholds[lower_indices + 1])
        self.pymc.Potential("y", self.math.log(above_lower - above_upper).sum())

    def observe_normal(self, y, mean, sigma):
        self.pymc.Normal("y", mean, sigma, observed=y)


class NumPyroBackend:
    """The methods of `PyMCBackend` in NumPyro, and those that only option_peer_models.py uses."""

    def __init__(self):
        import jax.numpy
        import numpyro

        self.sample = numpyro.sample
        self.distributions = numpyro.distributions
        self.math = jax.numpy
        self.nn = jax.nn
        self.factor = numpyro.factor

    def sample_normal(self, name, sd, shape):
        return self.sample(name, self.distributions.Normal(0, sd).expand(shape))

    def sample_half_normal(self, name, sd, shape):
        return self.sample(name, self.distributions.HalfNormal(sd).expand(shape))

    def sample_half_student_t(self, name, shape):
        student_t = self.distributions.StudentT(3, 0, 2.5).expand(shape)
        return self.sample(name, self.distributions.FoldedDistribution(student_t))

    def sample_gamma(self, name, concentration, rate):
        return self.sample(name, self.distributions.Gamma(concentration, rate))

    def sample_ordered_normal(self, name, sd, shape):
        support = self.distributions.constraints.ordered_vector
        values = self.sample(
            name, self.distributions.ImproperUniform(support, shape[:1], shape[1:])
        )
        self.sample(f"{name}_prior", self.distributions.Normal(0, sd), obs=values)
        return values

    def sample_covariance(self, name, term_count):
        factor = self.sample(f"{name}_factor", self.distributions.LKJCholesky(term_count, 1))
        sd = self.sample_half_student_t(f"{name}_sd", (term_count,))
        correlation = factor @ factor.T
        return sd, factor, correlation[np.triu_indices(term_count, 1)]

    def observe_binomial(self, y, trials, eta):
        if trials == 1:
            likelihood = self.distributions.Bernoulli(logits=eta)
        else:
            likelihood = self.distributions.Binomial(trials, logits=eta)
        self.sample("y", likelihood, obs=y)

    def observe_ordered_logistic(self, y, eta, thresholds, name="y"):
        self.sample(name, self.distributions.OrderedLogistic(eta, thresholds), obs=y)

    def observe_normal(self, y, mean, sigma):
        self.sample("y", self.distributions.Normal(mean, sigma), obs=y)

    def observe_log_likelihood(self, values):
        self.factor("y", values.sum())


def prepare_pymc(case, settings):
    backend = PyMCBackend()
    monitored_names = []
    with backend.pymc.Model() as model:
        for index, parameter in enumerate(peer_models.define_model(backend, case)):
            name = f"{MONITORED_PREFIX}{index}"
            backend.pymc.Deterministic(name, parameter)
            monitored_names.append(name)
    return _prepare_nutpie(model, monitored_names, settings)


def prepare_numpyro(case, settings):
    """JAX compiles during a run, so subtract the compilation time that its events report."""
    import jax
    import numpyro

    numpyro.set_host_device_count(settings.chains)
    compilation_spans = []

    def record_compilation(event, start_time, end_time, **_):
        if "/compile/" in event:
            compilation_spans.append((start_time, end_time))

    define_peer = option_peer_models.DEFINITIONS.get(case.kind, peer_models.define_model)

    def define_model():
        for index, parameter in enumerate(define_peer(NumPyroBackend(), case)):
            numpyro.deterministic(f"{MONITORED_PREFIX}{index}", parameter)

    jax.monitoring.register_event_time_span_listener(record_compilation)
    sampler = numpyro.infer.MCMC(
        numpyro.infer.NUTS(define_model),
        num_warmup=settings.warmup,
        num_samples=settings.draws,
        num_chains=settings.chains,
        progress_bar=False,
    )

    def run_sampler(seed):
        compilation_spans.clear()
        start_time = time.time()  # the clock of JAX's events
        sampler.run(jax.random.PRNGKey(seed))
        draws_by_name = jax.block_until_ready(sampler.get_samples(group_by_chain=True))
        total_seconds = time.time() - start_time
        compilation_seconds = _compute_union_duration(compilation_spans, start_time)
        draws = _stack_draws(
            np.asarray(values)
            for name, values in draws_by_name.items()
            if name.startswith(MONITORED_PREFIX)
        )
        return RunResult(draws, total_seconds - compilation_seconds)

    return run_sampler


def prepare_bambi(case, settings):
    model = build_bambi_model(case)
    model.build()
    pymc_model = model.backend.model
    # The variables named "*_offset" are the standardised effects of each level.
    monitored_names = [
        variable.name for variable in pymc_model.free_RVs if not variable.name.endswith("_offset")
    ]
    return _prepare_nutpie(pymc_model, monitored_names, settings)


def build_bambi_model(case):
    """Build a simpler model with independent traits, because Bambi cannot correlate group terms."""
    import bambi

    bambi.config["SPARSE_DOT"] = True

    def build_normal_prior(sd):
        return bambi.Prior("Normal", mu=0, sigma=sd)

    if case.kind == "gaussian":
        sd_prior = bambi.Prior("HalfNormal", sigma=100)
        priors = {
            "common": build_normal_prior(100),
            "Intercept": build_normal_prior(100),
            "group_specific": build_normal_prior(sd_prior),
            "sigma": sd_prior,
        }
        table = case.table.astype({"GID": str, "KID": str})
        return bambi.Model(
            "Y ~ X + (X | GID) + (X | KID)", table, priors=priors, center_predictors=False
        )
    sd_prior = bambi.Prior("HalfStudentT", nu=3, sigma=2.5)
    priors = {"common": build_normal_prior(3), "group_specific": build_normal_prior(sd_prior)}
    rows = case.build_node_rows().astype(dict.fromkeys(["person", "item", "node"], "category"))
    return bambi.Model(f"value ~ {FORMULAS[case.kind]}", rows, family="bernoulli", priors=priors)


def _prepare_nutpie(model, monitored_names, settings):
    import nutpie

    compiled_model = nutpie.compile_pymc_model(model, var_names=monitored_names)

    def run_sampler(seed):
        seconds, trace = time_call(
            nutpie.sample,
            compiled_model,
            draws=settings.draws,
            tune=settings.warmup,
            chains=settings.chains,
            cores=2,
            seed=seed,
            progress_bar=False,
        )
        draws = _stack_draws(trace.posterior[name].to_numpy() for name in monitored_names)
        return RunResult(draws, seconds)

    return run_sampler


def _stack_draws(arrays):
    """Combine arrays whose first axes are chain and draw into parameters by chains by draws."""
    flattened_arrays = [array.reshape(*array.shape[:2], -1) for array in arrays]
    return np.concatenate([np.moveaxis(array, 2, 0) for array in flattened_arrays])


def _compute_union_duration(spans, start_time):
    """Return the time after `start_time` that at least one span covers. Spans can be nested."""
    duration = 0.0
    covered_until = start_time
    for span_start, span_end in sorted(spans):
        duration += max(0, span_end - max(span_start, covered_until))
        covered_until = max(covered_until, span_end)
    return duration
