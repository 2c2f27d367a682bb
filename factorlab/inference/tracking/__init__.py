"""Approximate filtering and smoothing, for dynamic networks whose exact messages are too large."""
