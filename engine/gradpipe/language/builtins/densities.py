"""The log density of a vector. Those of single elements are in `library/densities.py`."""

from gradpipe.language.applications import Application
from gradpipe.language.arrays import UNIT, Array
from gradpipe.language.builtins.along import along
from gradpipe.language.builtins.arguments import ZERO, Operand
from gradpipe.language.builtins.linear import cholesky, solve_triangular
from gradpipe.language.builtins.shaping import diagonal
from gradpipe.language.builtins.table import builtin
from gradpipe.library.densities import LOG_ROOT_TWO_PI


@builtin(makes_floats=True)
def multi_normal_lpdf(use: Application, y: Operand, mu: Operand, cov: Operand) -> Array:
    use.need_rank(y, 1)
    offset, factor = use("-", y, mu), use.reusable(cholesky(use, cov))
    use.real(offset.value)
    column = offset.reindexed((*offset.axes, UNIT), lambda index: index[:-1])
    z = solve_triangular(use, factor, column, lower=True)
    scales = use("+", use("log", diagonal(use, factor, ZERO)), Array.literal(LOG_ROOT_TWO_PI))
    squares = along(use, "sum", use("*", z, z), [-2, -1])
    return use("-", use("*", Array.literal(-0.5), squares), along(use, "sum", scales, [-1]))
