"""The part of a fit that scores new persons."""

import pandas as pd

from stanirt.analysis.scoring.anonymisation import remove_person_data
from stanirt.analysis.scoring.scores import score_persons
from stanirt.analysis.scoring.students import score_students
from stanirt.core.errors import StanirtError
from stanirt.core.validation import validate_integer
from stanirt.data.scores import Counts
from stanirt.io import storage
from stanirt.io.files import PathLike
from stanirt.posterior.posterior import Posterior

MAX_DRAWS = 1_000


class Calibration:
    """A model with draws of its item and population parameters, and no person-level data.

    `Fit.calibration` and `load` return one. It is not constructed directly. It has no labels or
    effects of persons or of groups of one person, and no names of unused columns.

    Parameters
    ----------
    posterior : Posterior
        The draws and the model's specification, without the persons.

    Examples
    --------
    >>> import stanirt as si
    >>> fit = si.StudentAbility([1, 0, 10, 4], trials=10).fit(seed=1)
    >>> fit.calibration().save("calibration.nc")
    >>> si.load("calibration.nc").score([7, 9], trials=10)["score"].tolist()
    [7, 9]
    """

    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior

    def score(
        self,
        data: pd.DataFrame | Counts,
        *,
        trials: int | Counts | None = None,
        covariates: pd.DataFrame | None = None,
        seed: int = 0,
        interval: float = 0.95,
    ) -> pd.DataFrame:
        """Score new persons or students, without refitting and without CmdStan.

        Parameters
        ----------
        data : pandas.DataFrame, pandas.Series or list of int
            Responses in the layout of the fitted table, from which items may be absent. For a
            `StudentAbility`, the test scores.
        trials : int, pandas.Series or list of int, optional
            For a `StudentAbility` only, the number of questions.
        covariates : pandas.DataFrame, optional
            For a `StudentAbility` with a formula only, a row per student with the formula's
            columns. It is matched to the scores as the model's ``data`` is.
        seed : int, default 0
            The seed of the integration points. A score depends on it and on the person's own
            responses, but not on the other rows of `data`.
        interval : float, default 0.95
            The probability mass of the equal-tailed interval from ``lower`` to ``upper``.

        Returns
        -------
        pandas.DataFrame
            A table like that of `Fit.persons` or `Fit.ability`. It includes the uncertainty of
            the item and population parameters. Effects that were not fitted, such as those of a new
            school or of the person's testlets, are integrated out for each person.
        """
        seed = validate_integer("seed", seed, 0, 2**32 - 1)
        if not self.posterior.spec.pooling:
            if trials is not None:
                raise StanirtError("trials= applies only to a StudentAbility. Omit it.")
            if covariates is not None:
                raise StanirtError(
                    "covariates= applies only to a StudentAbility. Put these columns in data."
                )
            return score_persons(self.posterior, data, seed, interval)
        if trials is None:
            raise StanirtError("Scoring a StudentAbility requires trials=.")
        return score_students(self.posterior, data, trials, covariates, seed, interval)

    def save(self, path: PathLike) -> None:
        """Write the calibration to a small netCDF file, which `load` reads.

        Parameters
        ----------
        path : str or os.PathLike
            The file to write. An existing file is replaced atomically.
        """
        storage.write_result(storage.SavedResult(self.posterior, {}, None), path)

    def __repr__(self) -> str:
        formula = self.posterior.spec.formula
        return f"Calibration of {formula}, with {self.posterior.draw_count:,} draws"


def build_calibration(posterior: Posterior) -> Calibration:
    """Return the calibration of a fit's posterior, thinned to `MAX_DRAWS` draws."""
    return Calibration(remove_person_data(posterior).thin_draws(MAX_DRAWS))
