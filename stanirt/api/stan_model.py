"""A Stan program with its data, which can be edited and fitted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from stanirt.api.stan_arguments import convert_coords, convert_data, merge_dims, validate_code
from stanirt.api.stan_fit import StanFit
from stanirt.api.stan_fitting import fit_program
from stanirt.core.formatting import format_count
from stanirt.core.labels import LabelLike
from stanirt.core.rng import resolve_seed
from stanirt.reference.program import StanProgram
from stanirt.sampler.settings import SamplerOptions

type Coords = Mapping[str, Iterable[LabelLike]]
type Dims = Mapping[str, str | Sequence[str] | None]


class StanModel:
    """A Stan program with its data and the labels of its output.

    A model's ``to_stan`` method returns one. Constructing one compiles nothing.

    Parameters
    ----------
    code : str
        The text of a self-contained Stan program.
    data : dict, optional
        The value of each variable of the data block: a number, a list, or a NumPy or pandas array.
    coords : dict, optional
        The labels along each dimension, such as ``{"school": ["A", "B"]}``.
    dims : dict, optional
        The dimensions of each output variable, such as ``{"mu": ["school"]}``. Any other variable
        has indices from 1, as in Stan.

    See Also
    --------
    StanFit : The result of `fit`.

    Examples
    --------
    >>> import stanirt as si
    >>> code = '''
    ... data { vector[2] y; }
    ... parameters { vector[2] mu; }
    ... model { y ~ normal(mu, 1); }
    ... '''
    >>> coords = {"arm": ["control", "treated"]}
    >>> program = si.StanModel(code, {"y": [0.5, 2]}, coords=coords, dims={"mu": "arm"})
    >>> program.dims
    {'mu': ('arm',)}
    """

    def __init__(
        self,
        code: str,
        data: Mapping[str, object] | None = None,
        *,
        coords: Coords | None = None,
        dims: Dims | None = None,
    ) -> None:
        self._program = StanProgram(
            validate_code(code), convert_data(data), convert_coords(coords), merge_dims({}, dims)
        )

    @classmethod
    def _from_program(cls, program: StanProgram) -> Self:
        model = cls.__new__(cls)
        model._program = program
        return model

    @property
    def code(self) -> str:
        """The text of the program."""
        return self._program.code

    @property
    def data(self) -> dict[str, object]:
        """The data, as numbers and lists that can be written as JSON."""
        return self._program.data

    @property
    def coords(self) -> dict[str, np.ndarray]:
        """The labels along each dimension."""
        return self._program.coords

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        """The dimensions of each labelled Stan variable."""
        return self._program.dims

    def replace(
        self,
        *,
        code: str | None = None,
        data: Mapping[str, object] | None = None,
        coords: Coords | None = None,
        dims: Dims | None = None,
    ) -> StanModel:
        """Return a copy with other code, or with further data or labels.

        The copy of a reference program keeps the labels of its responses, by which `compare`
        matches them, unless `data` changes ``y``, ``trials`` or ``response``.

        Parameters
        ----------
        code : str, optional
            The new text of the program.
        data : dict, optional
            The variables to add or to replace. The others are kept.
        coords : dict, optional
            The labels to add or to replace, by dimension.
        dims : dict, optional
            The dimensions to add or to replace, by variable. None removes a variable's labels.

        Returns
        -------
        StanModel
            The edited program.

        Examples
        --------
        >>> import stanirt as si
        >>> program = si.StudentAbility([1, 0, 10, 4], trials=10).to_stan()
        >>> code = program.code.replace("b ~ normal(0, 3);", "b ~ normal(0, b_sd);")
        >>> code = code.replace("data {", "data {\\n  real<lower=0> b_sd;", 1)
        >>> edited = program.replace(code=code, data={"b_sd": 1.5})
        >>> edited.data["b_sd"], edited.data["y"]
        (1.5, [1, 0, 10, 4])
        """
        program = replace(
            self._program,
            code=self.code if code is None else validate_code(code),
            data=convert_data(self.data) | convert_data(data),
            coords=self.coords | convert_coords(coords),
            dims=merge_dims(self.dims, dims),
        )
        return StanModel._from_program(program)

    def fit(
        self,
        *,
        seed: int | None = None,
        chains: int = 4,
        draws: int = 1000,
        warmup: int = 1000,
        target_accept: float = 0.8,
        max_treedepth: int = 10,
        cores: int | None = None,
        timeout: float | None = None,
        progress: bool | None = None,
    ) -> StanFit:
        """Compile the program, unless it is cached, and sample it once with Stan's NUTS.

        The executable has range checks. If the diagnostics fail, a `ConvergenceWarning` names the
        cause, and the run is not repeated.

        Parameters
        ----------
        seed : int, optional
            The seed, which determines the draws. The default is random, and ``fit.run`` records it.
        chains : int, default 4
            The number of Markov chains.
        draws : int, default 1000
            The number of draws per chain.
        warmup : int, default 1000
            The number of warm-up iterations per chain.
        target_accept : float, default 0.8
            Stan's ``adapt_delta``.
        max_treedepth : int, default 10
            Stan's ``max_depth``.
        cores : int, optional
            The number of chains that run at once. The default is one per available core.
        timeout : float, optional
            Time limit in seconds, including installation and compilation.
        progress : bool, optional
            Whether to show a progress bar. The default is to show one in a terminal or notebook.

        Returns
        -------
        StanFit
            The draws of every parameter, transformed parameter and generated quantity.

        Raises
        ------
        StanirtError
            If the program has a syntax error, lacks data or fails as it runs, with Stan's line; or
            if its draws would not fit in memory or on disk.
        FitTimeout
            If `timeout` is exceeded.
        """
        options = SamplerOptions(
            resolve_seed(seed), chains, draws, warmup, target_accept, max_treedepth
        )
        # The fit keeps its own copy, which later changes to `data` do not affect.
        return fit_program(self.replace()._program, options, cores, timeout, progress)

    def __repr__(self) -> str:
        line_count = format_count(len(self.code.splitlines()), "line")
        variable_count = format_count(len(self.data), "data variable")
        return f"// StanModel of {line_count} and {variable_count}\n{self.code}"
