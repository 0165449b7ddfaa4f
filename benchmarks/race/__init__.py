"""Races gradpipe against JAX and PyTorch at computing a value and its gradient."""
