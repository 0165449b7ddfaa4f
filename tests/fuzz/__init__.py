"""Draws programs and checks every step of their compiles. `make fuzz` runs it."""
