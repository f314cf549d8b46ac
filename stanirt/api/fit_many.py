"""Fitting several models concurrently."""

import contextlib
import threading
from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor

from stanirt.api.base_model import BaseModel
from stanirt.api.fit import Fit
from stanirt.api.fitting import MAX_CORES, fit_spec, warn_fit_problems
from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_count, format_value
from stanirt.core.rng import resolve_seed
from stanirt.core.validation import validate_integer
from stanirt.runtime.progress import create_progress_bar, is_interactive
from stanirt.runtime.resources import get_allowed_cores
from stanirt.sampler.settings import SamplerOptions

type FitResults = list[Fit | BaseException] | dict[Hashable, Fit | BaseException]


class FitsFailed(StanirtError):
    """Raised by `fit_many` when at least one fit failed.

    Parameters
    ----------
    message : str
        The number of failures, and the first one's cause.
    results : list or dict, optional
        Each model's `Fit` or exception, in the form and order of the models. It is available as
        the attribute ``results``.
    """

    def __init__(self, message: str, results: FitResults | None = None) -> None:
        super().__init__(message)
        self.results = results


def fit_many(
    models: Iterable[BaseModel] | Mapping[Hashable, BaseModel],
    *,
    executor: Executor | None = None,
    seed: int | Iterable[int] | None = None,
    chains: int = 4,
    draws: int | None = None,
    warmup: int | None = None,
    target_accept: float | None = None,
    max_treedepth: int | None = None,
    marginalize: bool | None = None,
    cores: int | None = None,
    timeout: float | None = None,
    progress: bool | None = None,
) -> list[Fit] | dict[Hashable, Fit]:
    """Fit several models concurrently, on this machine or on an executor.

    Parameters
    ----------
    models : list or dict of models
        The models to fit.
    executor : concurrent.futures.Executor, optional
        The executor that runs the fits, such as Dask's ``client.get_executor()``. The default
        divides this machine's cores among them.
    seed : int or list of int, optional
        One seed per model, or the first of consecutive seeds. Each fit equals
        ``model.fit(seed=...)`` with its seed. The default is random.
    chains : int, default 4
        The number of Markov chains per fit.
    draws : int, optional
        The number of draws per chain. The first run's default is 1,000.
    warmup : int, optional
        The number of warm-up iterations per chain.
    target_accept : float, optional
        The target acceptance rate of step size adaptation (Stan's ``adapt_delta``).
    max_treedepth : int, optional
        The maximum depth of a trajectory's tree (Stan's ``max_depth``).
    marginalize : bool, optional
        Whether to integrate an item model's traits out. The default is whichever is faster.
    cores : int, optional
        The number of cores per fit. With `executor` the default is 1, since it schedules one fit
        per slot.
    timeout : float, optional
        Time limit in seconds for each fit, measured from its start.
    progress : bool, optional
        Whether to show a progress bar. The default is to show one in a terminal or notebook.

    Returns
    -------
    list or dict of Fit
        The fits, in the form and order of `models`.

    Raises
    ------
    FitsFailed
        After all fits have finished, if any failed. Its ``results`` holds the successful ones too.

    Examples
    --------
    >>> import stanirt as si
    >>> scores = [1, 0, 10, 4]
    >>> models = {p: si.StudentAbility(scores, 10, pooling=p) for p in ("complete", "partial")}
    >>> list(si.fit_many(models, seed=1))
    ['complete', 'partial']
    """
    named_models = dict(models.items() if isinstance(models, Mapping) else enumerate(models))
    if not all(isinstance(model, BaseModel) for model in named_models.values()):
        raise StanirtError("models must be a list or a dict of models.")
    all_options = [
        SamplerOptions(model_seed, chains, draws, warmup, target_accept, max_treedepth, marginalize)
        for model_seed in _resolve_seeds(seed, len(named_models))
    ]
    if cores is None:
        cores = 1 if executor else max(1, get_allowed_cores() // max(len(named_models), 1))
    cores = validate_integer("cores", cores, 1, MAX_CORES)
    show_progress = is_interactive() if progress is None else progress

    with contextlib.ExitStack() as stack:
        stop_event = None
        if executor is None:
            thread_count = max(1, get_allowed_cores() // cores)
            executor = stack.enter_context(ThreadPoolExecutor(thread_count))
            stop_event = threading.Event()
            stack.callback(stop_event.set)  # After an interrupt, this stops the running fits.
        futures = [
            executor.submit(fit_spec, model.spec, options, cores, timeout, False, stop_event)
            for model, options in zip(named_models.values(), all_options, strict=True)
        ]
        for future in futures:
            stack.callback(future.cancel)
        results = dict(zip(named_models, _collect_results(futures, show_progress), strict=True))

    fits = {name: result for name, result in results.items() if isinstance(result, Fit)}
    for name, result in results.items():
        if isinstance(result, BaseException):
            raise FitsFailed(
                f"{len(results) - len(fits)} of {format_count(len(results), 'fit')} failed, and "
                f"this error's .results holds the others. The first was model "
                f"{format_value(name)}: {result}",
                results if isinstance(models, Mapping) else list(results.values()),
            ) from result
    for name, fit in fits.items():
        warn_fit_problems(fit, f"Model {format_value(name)}: ")
    return fits if isinstance(models, Mapping) else list(fits.values())


def _resolve_seeds(seed: int | Iterable[int] | None, model_count: int) -> list[int]:
    if not isinstance(seed, Iterable):
        first_seed = resolve_seed(seed)
        return [(first_seed + index) % 2**32 for index in range(model_count)]
    seeds = [resolve_seed(value) for value in seed]
    if len(seeds) != model_count:
        raise StanirtError(
            f"There are {format_count(model_count, 'model')} but "
            f"{format_count(len(seeds), 'seed')}. Pass one seed per model, or a single integer."
        )
    return seeds


def _collect_results(futures: list[Future[Fit]], show_progress: bool) -> list[Fit | BaseException]:
    """Wait for every future, and return each one's fit or exception."""
    results: list[Fit | BaseException] = []
    with contextlib.ExitStack() as stack:
        progress_bar = None
        if show_progress:
            progress_bar = stack.enter_context(create_progress_bar("fitting", len(futures), "fit"))
        for future in futures:
            try:
                results.append(future.result())
            except Exception as error:
                results.append(error)
            if progress_bar is not None:
                progress_bar.update()
    return results
