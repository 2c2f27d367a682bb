"""Variables, semirings and factors, and the executors that run a plan on their numbers."""
