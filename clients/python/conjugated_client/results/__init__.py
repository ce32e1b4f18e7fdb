"""What the client's reads return. Each result documents its fields, and has `to_pandas`."""

from .decisions import Comparison, Pooled
from .estimates import Estimate, Posterior, Prediction
from .sampling import Chains, Draws, Expectation
from .tables import History, Table

__all__ = [
    "Chains",
    "Comparison",
    "Draws",
    "Estimate",
    "Expectation",
    "History",
    "Pooled",
    "Posterior",
    "Prediction",
    "Table",
]
