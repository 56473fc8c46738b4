"""The public names, for type checkers and editors. ``__init__.py`` loads each on first use."""

from gaussmix.engine.rules.prior import Prior as Prior
from gaussmix.errors import CollapseWarning as CollapseWarning
from gaussmix.errors import ConvergenceWarning as ConvergenceWarning
from gaussmix.errors import InputWarning as InputWarning
from gaussmix.fitting.api import fit as fit
from gaussmix.fitting.grouped.api import fit_groups as fit_groups
from gaussmix.fitting.grouped.result import GroupFits as GroupFits
from gaussmix.fitting.result import Fit as Fit
from gaussmix.fitting.selection.api import Selection as Selection
from gaussmix.fitting.selection.api import select as select
from gaussmix.fitting.selection.ratio_test import RatioTest as RatioTest
from gaussmix.fitting.selection.ratio_test import likelihood_ratio_test as likelihood_ratio_test
from gaussmix.fitting.stream.api import Stream as Stream
from gaussmix.inference.bootstrap import StandardErrors as StandardErrors
from gaussmix.inference.merging import Merging as Merging
from gaussmix.inference.merging import merge_components as merge_components
from gaussmix.inference.pooling import Pooled as Pooled
from gaussmix.inference.pooling import pool as pool
from gaussmix.inference.stability import Stability as Stability
from gaussmix.inference.table import ResultTable as ResultTable
from gaussmix.learning import TableModel as TableModel
from gaussmix.learning import learn as learn
from gaussmix.models import Conditional as Conditional
from gaussmix.models import Gaussian as Gaussian
from gaussmix.models import MixedMixture as MixedMixture
from gaussmix.models import Mixture as Mixture
from gaussmix.models import Model as Model
from gaussmix.models import RobustMixture as RobustMixture
from gaussmix.models.model_file import load as load
from gaussmix.progress import Progress as Progress
from gaussmix.sources.files import open_files as open_files

__version__: str
