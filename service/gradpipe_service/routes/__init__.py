"""One router for each area. A route's function name is its operation id, which generated clients depend on."""

from gradpipe_service.routes import (
    checks,
    files,
    jobs,
    models,
    pages,
    pipelines,
    playground,
    runs,
    status,
    tensors,
    umbridge,
)

ROUTERS = [
    runs.router,
    checks.router,
    jobs.router,
    pipelines.router,
    models.router,
    tensors.router,
    files.router,
    status.router,
    umbridge.router,
    playground.router,
    pages.router,
]
