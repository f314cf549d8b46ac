from . import cache, datasets, plots
from .analysis.comparison.ranking import compare
from .analysis.criterion import Criterion
from .api.calibration import Calibration
from .api.fit import Fit, load
from .api.fit_many import FitsFailed, fit_many
from .api.item_models import IRTree, Ordinal
from .api.stan_fit import StanFit
from .api.stan_model import StanModel
from .api.table_models import Model, StudentAbility
from .cache.doctor import doctor
from .cache.manage import install
from .core.errors import ConvergenceWarning, FitTimeout, StanirtError, StanirtWarning
from .data.recoding import mark_not_reached, speed_accuracy
from .data.sharing import Sharing
from .data.tree import Tree
from .io.tables.reading import read_table
from .r.crosscheck import crosscheck
from .reports.page import report
from .spec.trait_options import Groups

__version__: str
__all__ = [
    "Calibration", "ConvergenceWarning", "Criterion", "Fit", "FitTimeout", "FitsFailed", "Groups",
    "IRTree", "Model", "Ordinal", "Sharing", "StanFit", "StanModel", "StanirtError",
    "StanirtWarning", "StudentAbility", "Tree", "cache", "compare", "crosscheck", "datasets",
    "doctor", "fit_many", "install", "load", "mark_not_reached", "plots", "read_table", "report",
    "speed_accuracy",
]  # fmt: skip
