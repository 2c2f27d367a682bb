"""Engines, and the results that they return."""
