"""The ASGI application. Run as a module, it prints its OpenAPI document."""

import functools
import json
from importlib.metadata import version

from fastapi import FastAPI
from starlette.types import Lifespan

from gradpipe_service import openapi, problems
from gradpipe_service.gate import Gate
from gradpipe_service.routes import ROUTERS, umbridge
from gradpipe_service.service import Service


def create_app(service: Service) -> FastAPI:
    app = _routes_only(lifespan=lambda _: service.running())
    app.state.service = service
    if service.settings.umbridge_at_root:
        app.include_router(umbridge.at_root)
    app.add_middleware(Gate, settings=service.settings, keys=service.keys)
    problems.install(app)
    return app


def openapi_text() -> str:
    return json.dumps(_routes_only().openapi(), indent=2) + "\n"


def _routes_only(lifespan: Lifespan[FastAPI] | None = None) -> FastAPI:
    app = FastAPI(
        title="gradpipe",
        version=version("gradpipe"),
        description="Compiles tensor programs and their derivatives to fused kernels, and runs them.",
        lifespan=lifespan,
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        # FastAPI's own pages load their scripts from other hosts.
        docs_url=None,
        redoc_url=None,
    )
    for router in ROUTERS:
        app.include_router(router)
    app.openapi = functools.cache(lambda: openapi.describe(app))  # type: ignore[method-assign]
    return app


if __name__ == "__main__":
    print(openapi_text(), end="")
