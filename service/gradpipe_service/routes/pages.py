"""The playground and the API reference. They load nothing from other hosts."""

from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

from gradpipe.errors import Error

PLAYGROUND = Path(__file__).parents[1] / "playground"
SWAGGER_UI = Path(str(files("fastapi_swagger.resources")))
# A wheel holds the examples beside the page; a checkout has them only where people read them.
EXAMPLES = PLAYGROUND / "pipelines"
if not EXAMPLES.is_dir():
    EXAMPLES = PLAYGROUND.parents[2] / "examples" / "pipelines"

STATIC = {
    **{path.relative_to(PLAYGROUND).as_posix(): path for path in PLAYGROUND.rglob("*") if path.is_file()},
    **{path.name: path for path in SWAGGER_UI.glob("swagger-ui*")},
    **{f"pipelines/{path.name}": path for path in EXAMPLES.glob("*.json")},
}
HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}

router = APIRouter(include_in_schema=False)


@router.get("/")
async def playground() -> FileResponse:
    return await static_file("index.html")


@router.get("/docs")
async def api_reference() -> FileResponse:
    return await static_file("docs.html")


@router.get("/static/{name:path}")
async def static_file(name: str) -> FileResponse:
    if name not in STATIC:
        raise Error("not_found", f"The playground has no file {name!r:.100}.")
    return FileResponse(STATIC[name], headers=HEADERS)
