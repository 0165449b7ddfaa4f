"""Lowering a pipeline's first output.

`minimize` does it all in one call. Its parts serve a caller that runs jobs of its own:

    problem = Problem(compiled, inputs, wrt, bounds)
    outcome = solve(problem.objective(options.method), problem.start, problem.box, options, on_step)
    job = outcome.job(id, problem.unknowns)

`solve` takes any objective, such as a sum over machines, and starts from any `State` that `on_step` was given.
"""

from gradpipe.fitting.job import Job, Method, Options, Status, StopReason
from gradpipe.fitting.objectives import Box, Loss, Objective, Residuals
from gradpipe.fitting.problem import Problem, minimize
from gradpipe.fitting.solvers import Outcome, solve
from gradpipe.fitting.state import State
from gradpipe.fitting.unknowns import Bounds, Unknowns

__all__ = [
    "Bounds",
    "Box",
    "Job",
    "Loss",
    "Method",
    "Objective",
    "Options",
    "Outcome",
    "Problem",
    "Residuals",
    "State",
    "Status",
    "StopReason",
    "Unknowns",
    "minimize",
    "solve",
]
