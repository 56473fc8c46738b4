"""The numbers that tune the search, each with its reason. ``bench/clusters.py`` and the best known optima test them."""

from typing import NamedTuple


class Round(NamedTuple):
    """Up to ``keep`` models of each size take ``steps`` steps, or fewer once a row can gain only ``tol``."""

    keep: int
    steps: int
    tol: float = 1e-5


# The sample: enough to place a component of 1%, and to give each component's covariance its rows.
SAMPLE_ROWS = 8000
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
NESTED_SHARES, NESTED_TOL = (1 / 8, 1 / 4, 1 / 2), 3e-5
# Pulls towards equal weights and one covariance, as shares of an average component's rows. The first all but ties them.
STIFFNESSES = (0.5, 0.05, 0.0)
# Steps under the first, on each sample, and then under each of the others, whose clusters are already in place.
STIFF_STEPS, LOOSER_STEPS = (60, 42), 15
# Components are doubled at most so often, with steps enough for halves to part, and a pull that just averts collapse.
DOUBLINGS, DOUBLED_STEPS, LIMP = 3, 30, 0.003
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
# Shares of the effort. The steadied objective has few optima; the rest looks for a likelier plain one.
STEADIED_EFFORT, RIVAL_EFFORT = 0.35, 0.5
# So many nats, a likelihood ratio of 150, make another optimum clearly likelier.
CLEARLY_LIKELIER = 5.0
# A rival could win only if a component has less than this share of the pooled variance in some direction.
TIGHT = 0.05
# Pooling hides tight clusters beside a wide one. A rival wins if it gains a nat for each parameter and
# this much a row besides, which overfitting and mild skew do not.
OVERWHELMING = 0.1

# Where a pass is so cheap that Python's time is most of it, one start of each kind is polled first. The search ends
# there if half come within a nat of the best, whose rows' mean log certainty shows clusters about 3 sd apart. That
# ended it on 189 of 700 small tables, real and drawn, and the whole search gave another answer on 2 of those.
POLL, POLL_WORK, SAME_VOTE, LITTLE_DOUBT = Round(10, 6, 0.0), 1e6, 1.0, 0.08

# The multiply-adds that a search at effort 1 may spend: about a third of a second on two cores.
BUDGET = 1.5e10
# The first race takes about a quarter of that, at some 30 passes an entrant.
PASSES_PER_ENTRANT = 4 * 30
# More entrants only repeat each other; fewer would leave a kind of start untried.
WIDEST, NARROWEST = 72, 6
# A dozen steps sort out hopeless starts. Then a quarter go on, and a twelfth run to about their end.
RACE = ((1, 12), (4, 15), (12, 60))
# Turns of moves: the most, how many in a row may fail, and how many are taken even past the budget.
TURNS, PATIENCE, LEAST_TURNS = 12, 2, 4
# Past the budget, a move goes on only if it is ahead from the first step.
HURRIED = Round(1, 2)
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
LLOYD_STEPS, MOST_WHITENED = 20, 100
# The share of the moves that are ranked splits and merges. The rest relocate a component at random.
RANKED_MOVES = 1 / 6

# Categories. Each component counts so many more rows of the data's shares: enough to keep new rows finite,
# at a cost of about that many nats a column. With reg=0 a trace remains in the search, or 0 would be final.
SMOOTHING, SEARCH_SMOOTHING = 0.1, 1e-4
# A start's probabilities move this share of the way to the data's.
SOFTENING = 0.1
# In k-means a column has half the variance of a standardised one, since it splits so cleanly, and less if it is
# nearly constant. Rarer levels than a column's commonest few steer no start.
INDICATOR_VARIANCE, LEAST_DIVERSITY, MOST_INDICATORS = 0.5, 0.25, 16

# Finalists. A floor under the weights must be worth these nats, after a run long enough to reach the edge.
HELD_UP_GAIN, HELD_UP_STEPS = 0.5, 30
# A rival that the sample puts this far behind, a row, is not worth a pass over all rows.
FAR_BEHIND = 0.01
ON_ALL_ROWS, ON_LARGER_SAMPLE = [Round(4, 2)], [Round(4, 9, 1e-4), Round(2, 12, 1e-4)]
# Rare clusters are sought among so many of the worst rows, and components below this weight are searched too.
STRAYS, RARE_WEIGHT, MOST_RARE_CLUSTERS = 500, 0.01, 8
# Strays are cut in so many parts, and offered the cheapest few components. They show their worth at once.
STRAY_PARTS, SPARED, STRAY_STEPS, DUEL_STEPS = (2, 4, 8), 3, (2, 6), 3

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

# Selection. Candidates of one family share a batch, padded to the largest; this bounds the padding.
SIZES_IN_A_BATCH = 12
# Each candidate gets a few starts, a few steps to choose among them, and a short run.
QUICK_STARTS, QUICK_STEPS, SHORT_RUN = 3, 6, Round(1, 24, 1e-4)
# A family whose one pass over all sizes takes more multiply-adds than this follows the cheaper families' leaders.
COSTLY_FAMILY, COSTLY_RUN = 1e8, Round(1, 3, 1e-4)
SHORT_RUN_ON_ALL_ROWS = Round(1, 6, 1e-4)
# A short run can leave a candidate this far behind, in the criterion and in it a row, and still be the best.
CONTENTION, CONTENTION_A_ROW = 20.0, 2e-3
# So many contenders get a deeper search, each with this share of a fit's effort.
CONTENDERS, CONTENDER_EFFORT = 6, 0.6
# A candidate owes its lead to ties if blurring them costs it this much against another: "strong" for BIC.
OWED_TO_TIES = 6.0
# The leaders' classes are described from all rows, and the others' from the sample. All would add a third to the time.
DESCRIBED_EXACTLY = 12
# The usual number for cross-validation, whose cost it multiplies.
FOLDS = 5

# Where the model has a place for wild rows, a steadied component needs this many: fewer are not a cluster.
MORE_THAN_WILD = 4
