"""Conditional probability distributions. Each one emits factors; no engine knows its class."""
