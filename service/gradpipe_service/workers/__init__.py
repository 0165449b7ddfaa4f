"""Processes that compile and run, and that can be killed: nothing else stops a native loop.

`pool`, `line`, `builds` and `handle` are the HTTP process's side, `loop` and `context` a worker's.
"""
