"""The numbers that decide which optimum the search finds. ``bench/ablation.py`` measures what each earns."""

from typing import NamedTuple


class Round(NamedTuple):
    """Up to ``keep`` models of each job take ``steps`` steps, or fewer once a row can gain only ``tol``."""

    keep: int
    steps: int
    tol: float = 1e-5


# The sample has enough rows to place a component of 1%.
SAMPLE_ROWS = 8000
# Smaller tables share a batch. From here on Python's time matters little, and a cluster can be rare.
LONE_ROWS = 2000

# The steadied objective: pulls towards the pooled covariance and towards equal weights, in rows for each column.
PULL, WEIGHT_PULL = 2.0, 1.0
# The pooled correlations shrink by this times d / (n + d), which keeps them positive definite for any n.
DECORRELATION = 0.5
# Where the model has a place for wild rows, a steadied component needs this many: fewer are not a cluster.
MORE_THAN_WILD = 4

# Starts are k-means partitions in these spaces, in turn. Each "column" is the next most promising one, alone.
STARTS, LLOYD_STEPS = ("standardised", "whitened", "raw", "column"), 8
# The second time round, it takes only so many steps, so that the starts differ more. With none, the centres are random.
ROUGH_STEPS = 0
# A search takes k starts, and this many more times (k − 1)² √d, up to a limit.
MORE_STARTS, MOST_STARTS = 0.75, 24
# The plain likelihood has far more optima. Its search takes so many starts, and this multiple of the effort.
LIKELIEST_STARTS, LIKELIEST_EFFORT = 72, 3

# One in so many entrants takes so many steps, unless a row can gain only so much. Eight sort out hopeless starts.
RACE = ((1, 8, 1e-4), (4, 40, 1e-4))
# A model that is this far behind its leader, in nats a row, takes no further round.
FAR_BEHIND = 0.1
# Enough to bring a model that is already in place close to its optimum under another objective.
SHORT_RUN = Round(1, 24, 1e-4)
# At effort 1, a search has entrants for so many multiply-adds a pass: about a tenth of a second in all, on two cores.
BUDGET = 1.75e8
# The first race takes this share of that. However costly a pass is, so many starts get one.
FIRST_RACE, FEWEST_ENTRANTS = 1 / 4, 4
# So many optima are kept, in case the likeliest collapses in the final run.
FINALISTS = 3

# Under the steadied objective, moves gain only from so many components on, or so many pairs of them times columns.
MOVED_FROM, MOVED_FROM_CONTRASTS = 5, 30
# The most turns of moves. The first that gains nothing is the last.
TURNS = 7
# This share of the moves are the most promising splits. The rest relocate a component at random.
SPLITS = 0.5
# So many turns are taken even past the budget. A move then goes on only if it is ahead from the first step.
BRIEF_TURNS, BRIEF_RACE = 4, (Round(0, 0), Round(1, 2))

# Pooling may hide tight clusters, if a component has less than this share of the pooled variance in some direction.
# It needs this multiple of its fewest rows, or it may be tight by chance.
TIGHT, TIGHT_ROWS = 0.05, 4
# They win if they gain a nat for each parameter and this much a row besides, which overfitting and mild skew do not.
OVERWHELMING = 0.1
# The most components that are given to rare clusters.
RARE_CLUSTERS = 8

# Where clusters overlap in a sampled table, the winner takes so many steps on a larger sample before it meets all rows.
LARGER_STEPS = 20
# On very many rows, pulls towards equal weights and one covariance, as shares of an average component's rows.
# The first all but ties the components.
SHRINKAGES = (0.5, 0.05, 0.0)
# There, components are also doubled and merged back, at most so often, and until that has failed so often.
DOUBLINGS, FAILED_DOUBLINGS = 3, 2

# Categories. Each component counts so many more rows of the data's shares: enough to keep new rows finite,
# at a cost of about that many nats a column. With reg=0 a trace remains in the search, or 0 would be final.
SMOOTHING, SEARCH_SMOOTHING = 0.1, 1e-4
# The usual number of folds for cross-validation, whose cost it multiplies.
FOLDS = 5
