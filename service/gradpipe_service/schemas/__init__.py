"""Requests and replies. They are flat and have no unions, so that generated clients can use them."""
