"""One router for each area. A route's function name is its operation id, which generated clients depend on."""

from gradpipe_service.routes import pipelines, runs, status, tensors

ROUTERS = [runs.router, pipelines.router, tensors.router, status.router]
