"""Rewrites that make a program fast on every target. `order` lists them."""
