"""Processes that compile and run, and that can be killed: nothing else stops a native loop.

`pool` and `handle` are the HTTP process's side, `context` and `__main__` a worker's.
"""
