"""The layout of the tape: a program as one flat array of integers.

Each instruction is a head; ``(variable, stride in a, stride in b)`` for each variable whose state
it reads; ``(variable, size)`` for each that it picks, fastest first; and then its nests.

A nest is a loop nest that computes ``c = sum of a * b``. It is a head, then its outer axes
``(size, stride in c, a, b)``, fastest first; its rows ``(offset in c, a, b)``; and its terms
``(offset in a, b)``. For each outer index and row it sums the terms of a block of neighbouring
cells. Along the block each operand is either contiguous (step 1) or constant (step 0); a
constant ``c`` means that the block is summed too.
"""

# An instruction's head.
OPERATION, OUT, A, B = range(4)
SUMMED = 4  # terms in each sum of a CONTRACT; the variable of an INDICATE; candidates of a PICK
FIXED, PICKED, NESTS = range(5, 8)  # how many of each follow
HEAD = 8

# A nest's head. A place is an offset into the workspace, or ~offset into the constants.
LENGTH = 0  # of the whole nest on the tape
PLACE = 1  # of c, a and b
STEP = 4  # of c, a and b along the block
BLOCK, OUTER, AXES, ROWS, TERMS = range(7, 12)
NEST_HEAD = 12

WIDE, NARROW = 32, 8  # floats in the two sizes of vector
