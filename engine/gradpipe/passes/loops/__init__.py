"""Changing the loops around statements: splitting, unrolling, inverting and interchanging them."""
