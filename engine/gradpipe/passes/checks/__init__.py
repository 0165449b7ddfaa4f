"""Proving subscripts in bounds, or checking them once."""
