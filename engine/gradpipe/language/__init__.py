"""The pipeline language: its JSON models, its expressions, and their lowering to the IR."""
