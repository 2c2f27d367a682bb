"""Parameters and structure, learned from data."""
