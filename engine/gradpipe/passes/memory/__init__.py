"""Choosing what is stored, where, and in which layout."""
