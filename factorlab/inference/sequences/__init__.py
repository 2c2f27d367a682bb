"""Exact inference along sequences: one slice's plan, repeated."""
