"""One model of a whole table: an average of mixtures, each fitted to its own view of the columns.

``sampling`` keeps a sample of the rows, ``members`` holds the mixtures and their fitting, and
``ensemble`` averages their answers, which ``model`` and ``conditional`` give in the table's own terms.
"""

from gaussmix.learning.api import learn
from gaussmix.learning.conditional import TableConditional
from gaussmix.learning.model import TableModel

__all__ = ["TableConditional", "TableModel", "learn"]
