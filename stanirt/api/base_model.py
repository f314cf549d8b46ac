"""The methods that every model class shares."""

from collections.abc import Mapping

import pandas as pd
from numpy.typing import ArrayLike

from stanirt.analysis.prediction.simulation import Simulation, simulate_data
from stanirt.api.fittable import Fittable
from stanirt.api.stan_model import StanModel
from stanirt.core.rng import resolve_seed
from stanirt.core.validation import validate_choice
from stanirt.data.conversion import convert_to_pandas
from stanirt.io.files import PathLike
from stanirt.kernels.selection import build_program
from stanirt.kernels.templates import render_program
from stanirt.r.script import write_script
from stanirt.reference.generator import build_reference_program
from stanirt.spec.formatting import format_spec


class BaseModel(Fittable):
    """A validated model that is ready to fit. Constructing one compiles nothing."""

    # The default design of `simulate`, where `spec` keeps only the values of the formula's terms.
    _design: pd.DataFrame | None = None

    def to_stan(self, *, optimized: bool = False) -> StanModel:
        """Return the model as a Stan program that can be printed, edited and fitted.

        The reference program states this one model and its priors. It has the posterior and the
        parameter names of `fit`, and ``log_lik`` by response. This call compiles nothing.

        Parameters
        ----------
        optimized : bool, default False
            Whether to return the tuned kernel that `fit` runs instead. It is much faster, but its
            variables are reparameterised and unlabelled, and it has no ``log_lik``.

        Returns
        -------
        StanModel
            The program's ``code`` and ``data``, and the labels of its output.

        Examples
        --------
        >>> import stanirt as si
        >>> program = si.StudentAbility([1, 0, 10, 4], trials=10).to_stan()
        >>> "y ~ binomial_logit(trials, eta);" in program.code
        True
        >>> program.data["y"]
        [1, 0, 10, 4]
        """
        validate_choice("optimized", optimized, (False, True))
        if not optimized:
            return StanModel._from_program(build_reference_program(self.spec))
        kernel = build_program(self.spec)
        data = dict(kernel.data)
        if "write_main" in data:
            # A fit recovers the main group's effects in NumPy. Other users need them from Stan.
            data["write_main"] = 1
        return StanModel(render_program(kernel.name), data)

    @property
    def stan_code(self) -> str:
        """The text of the reference program that `to_stan` returns."""
        return self.to_stan().code

    @property
    def stan_data(self) -> dict[str, object]:
        """The data of `stan_code`, as numbers and lists that can be written as JSON."""
        return self.to_stan().data

    def simulate(
        self,
        parameters: Mapping[str, ArrayLike] | None = None,
        *,
        design: int | pd.DataFrame | None = None,
        seed: int | None = None,
    ) -> Simulation:
        """Simulate a data set from the model.

        Parameters
        ----------
        parameters : dict, optional
            Values by the name of a posterior variable, such as ``{"sd_person": [1, 2]}``. Omitted
            parameters are drawn from their priors.
        design : int or pandas.DataFrame, optional
            A number of persons, whose covariates are resampled from the model's data, or a table
            in the layout of that data, whose responses are filled in. The default is the model's
            own design.
        seed : int, optional
            The seed of the random numbers. The default is random.

        Returns
        -------
        Simulation
            The simulated ``data``, and the labelled ``parameters`` that generated it.

        Examples
        --------
        >>> import stanirt as si
        >>> wide = si.datasets.verbal_aggression().iloc[:, 2:8]
        >>> model = si.IRTree(wide, si.Tree.linear(["no", "perhaps", "yes"]))
        >>> model.simulate({"b": 0, "sd_person": [1, 2]}, design=50, seed=1).data.shape
        (50, 6)
        """
        design = self._design if design is None else convert_to_pandas(design)
        return simulate_data(self.spec, parameters, design, resolve_seed(seed))

    def write_r(self, folder: PathLike) -> None:
        """Write ``model.R`` and ``data.csv``, which fit the same model and priors with brms.

        Parameters
        ----------
        folder : str or os.PathLike
            The output directory, which is created if it does not exist.
        """
        write_script(self.spec, folder)

    def __repr__(self) -> str:
        return format_spec(self.spec)
