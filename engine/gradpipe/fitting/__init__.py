"""Lowering a pipeline's first output.

`CompiledPipeline.minimize` does it all in one call. Its parts serve a caller that runs jobs of its own:

    problem = Problem(compiled, inputs, wrt, bounds)
    state, job = problem.fit(id, options, problem.start, on_step)

`solve` takes any objective, such as a sum over machines, and starts from any `State` that `on_step` was given.
"""

from gradpipe.fitting.job import Job, Method, Minibatch, Options, SampleOptions, Status, StopReason
from gradpipe.fitting.objectives import Box, Loss, Objective, Residuals
from gradpipe.fitting.problem import ConstraintList, Problem, minimize
from gradpipe.fitting.solvers import Outcome, solve
from gradpipe.fitting.state import State
from gradpipe.fitting.unknowns import Bounds, Unknowns

__all__ = [
    "Bounds",
    "Box",
    "ConstraintList",
    "Job",
    "Loss",
    "Method",
    "Minibatch",
    "Objective",
    "Options",
    "Outcome",
    "Problem",
    "Residuals",
    "SampleOptions",
    "State",
    "Status",
    "StopReason",
    "Unknowns",
    "minimize",
    "solve",
]
