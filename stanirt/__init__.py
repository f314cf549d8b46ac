"""Bayesian item response trees and hierarchical ability models, on Stan.

Public names are imported on first use, so importing the package is fast and has no side effects.
``__init__.pyi`` lists them.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
