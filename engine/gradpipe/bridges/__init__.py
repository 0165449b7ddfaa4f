"""Compiled pipelines as functions of other frameworks: `bridges.torch.to_torch` and `bridges.jax.to_jax`."""
