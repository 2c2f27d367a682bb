"""What lies under a `CRF`: its features in numbers, and their passes over data."""
