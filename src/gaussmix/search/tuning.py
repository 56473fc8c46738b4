"""The numbers that tune the search, each with its reason. ``bench/ablation.py`` and the best known optima test them."""

from typing import Any, NamedTuple


class Round(NamedTuple):
    """Up to ``keep`` models of each size take ``steps`` steps, or fewer once a row can gain only ``tol``."""

    keep: int
    steps: int
    tol: Any = 1e-5


# The sample: enough to place a component of 1%, and to give each component's covariance its rows.
SAMPLE_ROWS = 8000
# Smaller tables share a batch. From here on Python's time matters little, and a cluster can be rare.
LONE_ROWS = 2000
# Labels may be too rare to be drawn, so the sample also takes this many of each class.
LABELLED_ROWS = 30
ROWS_PER_FULL_COLUMN, ROWS_PER_COMPONENT, ROWS_PER_COLUMN, MOST_COUNTED_COLUMNS = 6, 40, 10, 1000
# The search holds several copies of its sample, so that of a low-rank fit has at most about so many cells.
LOW_RANK_CELLS = 2**23
# Likewise, the starts of one race have at most about so many loadings between them.
RACED_LOADINGS = 2**22
# A second sample ranks the finalists, if it is far from both the first and all the rows, and stays in cache.
LARGER_SHARE, LARGER_CELLS, LARGER_AT_LEAST = 1 / 8, 2**20, 2.5
# Nested samples, as shares of the pool. What the largest leaves out judges the models.
NESTED_SHARES, NESTED_TOL = (1 / 8, 1 / 4, 1 / 2), 1e-6
# Pulls towards equal weights and one covariance, as shares of an average component's rows. The first all but ties them.
SHRINKAGES = (0.5, 0.05, 0.0)
# Steps under the first, on each sample, and then under each of the others, whose clusters are already in place.
SHRUNK_STEPS, RELAXED_STEPS = (60, 42), 15
# Components are doubled at most so often, with steps enough for halves to part, and a pull that just averts collapse.
DOUBLINGS, DOUBLED_STEPS, LEAST_SHRINKAGE = 3, 30, 0.003
# One Gaussian under gaps only fills them for the starts, and need not be exact.
OVERALL = Round(1, 30, 1e-4)

# Scales. So many rows show a column's grid and spikes; its slices are narrower than any sizeable cluster.
MOST_SORTED, SLICES = 2048, 32
# The variance floor, as a share of the spread: far below any real cluster's, and above the rounding of sums.
FLOOR = 1e-10
# The relative error of a computed mean.
ROUNDING_ERROR = 4e-15
# Continuous values leave about 4% of their gaps this near to the median gap. A grid leaves most of them.
SAME_GAP, GAPS_ON_GRID = 0.05, 1 / 3
# A value is a spike from so many rows. A smaller share of them than this has little to offer a component.
SPIKE_ROWS, SPIKE_SHARE = 5, 0.1
# A rating from 0 to 10 has the most values that are usually codes.
MOST_CODES = 11
# Shares of the spread for a constant column, and for one that others determine. A new row that differs
# there by a standard deviation loses 50 or 5,000 nats: odd, but not absurd.
CONSTANT_BLUR, REDUNDANT_BLUR = 1e-2, 1e-4

# Steadying, in rows for each column. On 32 labelled tables, pulls from 1 to 6 did about equally well.
PULL, WEIGHT_PULL = 2.0, 1.0
# The pooled correlations shrink by this times d / (n + d), which keeps them positive definite for any n.
DECORRELATION = 0.5
# A lighter steadying has kept the search's clusters if it leaves this share of the rows in them.
SAME_CLUSTERS = 0.9
# The steadied objective has few optima, and gets this share of the effort. So does a plain rival, where one is sought.
STEADIED_EFFORT = 0.35
# Blurring ties can change a log-likelihood only if, summed over the cells, the blur is this share of the spread.
NOTICEABLE_BLUR = 0.1
# A rival could win only if a component has less than this share of the pooled variance in some direction.
TIGHT = 0.05
# Pooling hides tight clusters beside a wide one. A rival wins if it gains a nat for each parameter and
# this much a row besides, which overfitting and mild skew do not.
OVERWHELMING = 0.1

# Clusters about 3 sd apart leave a row this much log certainty.
LITTLE_DOUBT = 0.08

# The multiply-adds that a search at effort 1 may spend: about a third of a second on two cores.
BUDGET = 1.5e10
# The first race takes this share of that, at about so many steps an entrant.
FIRST_RACE, STEPS_AN_ENTRANT = 1 / 4, 30
# More entrants only repeat each other; fewer would leave a kind of start untried.
WIDEST, NARROWEST = 72, 7
# The steadied search takes so many starts, and so many more for each column and pair of components, up to a limit.
FEWEST_STARTS, STARTS_A_CONTRAST, MOST_STARTS = 2, 1.0, 24
# Under the steadied objective, moves gain only from so many components on, or where that limit is reached.
MOVED_FROM = 5
# One in so many entrants takes so many steps, unless a row can gain only so much. Eight sort out hopeless starts.
RACE = ((1, 8, 1e-4), (4, 40, 1e-4))
# Turns of moves: the most, how many in a row may fail, and how many are taken even past the budget.
TURNS, PATIENCE, LEAST_TURNS = 12, 2, 4
# Past the budget, a move goes on only if it is ahead from the first step.
HURRIED = (Round(0, 0), Round(1, 2))
# Runners-up stand in if the best collapses in the final run.
FINALISTS = 3
# Objectives this close belong to one optimum. A turn is a success if it gains these nats, and these a row.
SAME_OPTIMUM, PROGRESS, PROGRESS_A_ROW = 1e-3, 0.1, 2e-4
# What one well-placed component gains from noise alone: so many nats, and so many a parameter.
CHANCE, CHANCE_A_PARAMETER = 8.0, 1.2
# On a sample a component needs this multiple of its fewest rows, up to this share of an even split.
PLENTY, PLENTY_SHARE = 4, 1 / 8
# Moves rank all pairs of components.
MOST_MOVED = 2000
# EM does the rest. Wider data than this is not whitened, nor filled from a full covariance.
LLOYD_STEPS, MOST_WHITENED = 8, 100
# Held values belong to particular components, so some partitions enter under several numberings.
RENUMBERED, NUMBERINGS = 3, 6
# A wild row lies far outside the range of all but the outer sixteenth of a column's values on each side.
FENCED = 16
# The share of the moves that are ranked splits and merges. The rest relocate a component at random.
RANKED_MOVES = 1 / 6

# Categories. Each component counts so many more rows of the data's shares: enough to keep new rows finite,
# at a cost of about that many nats a column. With reg=0 a trace remains in the search, or 0 would be final.
SMOOTHING, SEARCH_SMOOTHING = 0.1, 1e-4
# A gate's ridge, as a prior in which a logit's spread over the rows is about 7. With reg=0 a trace remains.
RIDGE, LEAST_RIDGE = 0.02, 1e-6
# A start's probabilities move this share of the way to the data's.
SOFTENING = 0.1
# In k-means a column has half the variance of a standardised one, since it splits so cleanly, and less if it is
# nearly constant. Rarer levels than a column's commonest few steer no start.
INDICATOR_VARIANCE, LEAST_DIVERSITY, MOST_INDICATORS = 0.5, 0.25, 16

# A rival that the sample puts this far behind, a row, is not worth a pass over all rows.
FAR_BEHIND = 0.01
ON_ALL_ROWS, ON_LARGER_SAMPLE = [Round(4, 2)], [Round(4, 9, 1e-4), Round(2, 12, 1e-4)]
# A component is thin if, in some direction, its variance is below these shares both of all the data's
# and of the pooled one within components. Many rows do not line up by chance, and may be as thin as they like.
THIN_OF_ALL, THIN_OF_POOLED = 1e-4, 3e-3
MANY_ROWS, MANY_TIMES_FEWEST = 50, 5
# A variance within this factor of the floor stands on it, and within the second is on its way there.
AT_FLOOR, NEAR_FLOOR = 2.0, 100.0
# A column that is nearly always one value varies less than its rounding. Components may go down to this
# share of its variance: in the steadied search, and in the search for the highest likelihood.
TIED_SHARE, TIED_SHARE_LIKELIEST = 1 / 2, 1 / 20
# One Gaussian with fewer rows a column than this scores new rows far worse than its own.
SCARCE_ROWS = 1.2
# A component holds its weight's share of the rows, if its responsibilities come within this of that.
SHORTFALL = 0.25

# The usual number of folds for cross-validation, whose cost it multiplies.
FOLDS = 5

# Where the model has a place for wild rows, a steadied component needs this many: fewer are not a cluster.
MORE_THAN_WILD = 4
# Enough to bring a model that is already in place close to its optimum under another objective.
SHORT_RUN = Round(1, 24, 1e-4)
