from dataclasses import replace
from gradpipe.ir.expr import Apply
from gradpipe.ir.operators import OPERATORS
from gradpipe.ir.rewrite import *


def prepare(p, s):
    return p


def plain(p):
    def rule(n):
        if isinstance(n, Apply) and OPERATORS[n.op].expansion:
            return OPERATORS[n.op].expansion(*n.args)
        return n

    return replace(p, body=sliced(map_expressions(p.body, bottom_up(rule)), p.results))


def optimise(p, s):
    return plain(p)


readable = optimise
