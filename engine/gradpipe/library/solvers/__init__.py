"""Roots and differential equations, as loops around the user's own statements and their derivatives."""
