"""Repeat one program over tables, feeding its result back as its last input.

Along a sequence a state can fall 1e-400 behind and win later, and in a left-to-right model most
do. One scale for each table would then send every step to the log domain. So here each cell is
a *wide* float with an exponent of its own: ``m * 2 ** e``, with m in [1, 2), or (0, -inf).
An array of them has the shape (2, cells). In max-plus, m is the log weight and e is unused.
"""
