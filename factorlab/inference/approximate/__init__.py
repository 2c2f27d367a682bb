"""Approximate engines for static models."""
