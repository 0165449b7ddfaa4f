"""Joining statements that run over the same iterations."""
