"""Sums, brought to one form however they are spelled."""
