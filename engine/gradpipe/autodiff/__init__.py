"""Derivatives, from IR to IR: `linearize` gives tangents, and `transpose` runs them backwards."""
