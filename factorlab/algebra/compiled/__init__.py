"""The executor that runs a program as Numba kernels. Importing its modules imports Numba."""
