"""Cutting a program into kernels, and giving each its threads, blocks of rows, loop order and vectors."""
