"""The range of a t component's degrees of freedom, as in ``native/em/records.hpp``."""

# Estimates stay in this range. Heavier tails than Cauchy's reward a collapse onto a few rows, and at the other
# end a million rows hardly tell a t from a Gaussian.
LEAST_DOF, MOST_DOF = 1.0, 200.0
# Heavy enough that a wild row cannot hold a start in its grip.
FIRST_DOF = 5.0
