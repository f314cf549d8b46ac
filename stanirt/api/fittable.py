"""The ``fit`` method of every model class."""

from dataclasses import asdict
from functools import partial

from stanirt.api.fit import Fit
from stanirt.api.fit_file import load_or_fit
from stanirt.api.fitting import fit_spec, warn_fit_problems
from stanirt.core.rng import resolve_seed
from stanirt.io.files import PathLike
from stanirt.sampler.settings import SamplerOptions
from stanirt.spec.model_spec import ModelSpec


class Fittable:
    """The mixin that samples the posterior of `spec` with a tuned kernel."""

    spec: ModelSpec

    def fit(
        self,
        *,
        seed: int | None = None,
        chains: int = 4,
        draws: int | None = None,
        warmup: int | None = None,
        target_accept: float | None = None,
        max_treedepth: int | None = None,
        marginalize: bool | None = None,
        cores: int | None = None,
        timeout: float | None = None,
        progress: bool | None = None,
        file: PathLike | None = None,
    ) -> Fit:
        """Draw from the posterior with Stan's No-U-Turn sampler.

        Omitted settings are chosen for the model, and are adjusted for another run if the
        diagnostics fail. If they still fail, a `ConvergenceWarning` names the cause.

        Parameters
        ----------
        seed : int, optional
            The seed, which determines the draws. The default is random, and ``fit.run`` records it.
        chains : int, default 4
            The number of Markov chains.
        draws : int, optional
            The number of draws per chain. The first run's default is 1,000.
        warmup : int, optional
            The number of warm-up iterations per chain.
        target_accept : float, optional
            The target acceptance rate of step size adaptation (Stan's ``adapt_delta``).
        max_treedepth : int, optional
            The maximum depth of a trajectory's tree (Stan's ``max_depth``).
        marginalize : bool, optional
            Whether to integrate an item model's traits out on a grid, instead of sampling them. The
            posterior is the same. The default is whichever is faster. True is an error for a
            model that does not permit it, such as one with more than three traits.
        cores : int, optional
            The number of cores to use, which does not affect the draws. The default is all that
            this process may use. A chain uses one core, or up to four for a large model.
        timeout : float, optional
            Time limit in seconds, including installation and compilation. `FitTimeout` is raised
            if no run has completed by then. In an automatic rerun, the last run is returned.
        progress : bool, optional
            Whether to show a progress bar. The default is to show one in a terminal or notebook.
        file : str or os.PathLike, optional
            A saved fit, which is loaded if its data, model, priors and sampler arguments are the
            same. Otherwise the new fit is saved there. Any other kind of file is an error.

        Returns
        -------
        Fit
            The posterior draws, with methods for summaries, comparison, scoring and prediction.

        Examples
        --------
        >>> import stanirt as si
        >>> fit = si.StudentAbility([1, 0, 10, 4], trials=10).fit(seed=1)
        >>> list(fit.summary().index)
        ['b[Intercept]', 'sd_student[Intercept]']
        """
        options = SamplerOptions(
            resolve_seed(seed), chains, draws, warmup, target_accept, max_treedepth, marginalize
        )
        fit_model = partial(fit_spec, self.spec, options, cores, timeout, progress)
        if file is None:
            fit = fit_model()
        else:
            fit = load_or_fit(self.spec, asdict(options) | {"seed": seed}, file, fit_model)
        warn_fit_problems(fit)
        return fit
