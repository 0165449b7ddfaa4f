"""Regrouping sums and products, for speed or for accuracy."""
