"""Measures the engine beyond the race: long loops, growth, overheads, second derivatives and batches."""
