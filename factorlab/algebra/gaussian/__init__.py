"""Factors over continuous variables, in square-root information form.

Each cell of a factor's discrete axes holds a log weight and rows ``a x = b + noise``. A row
stands for the normal density of its noise, or for a point mass if it is exact. Multiplying
stacks rows, and integrating is elimination. No covariance is ever subtracted from another.

A row over ``n`` numbers is stored as ``[a (n), b, reach, precision]``. The reach is the largest
term that ever went into ``b``, which tells rounding from contradiction. A precision of zero
marks a blank row, and a negative one an exact row.
"""

TAIL = 3  # entries of a row after its coefficients
B, REACH, PRECISION = -3, -2, -1
EXACT = -1.0
