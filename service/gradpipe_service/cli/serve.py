"""`gradpipe serve`"""

from typing import Annotated, Any

from typer import Option


def serve(
    host: Annotated[str | None, Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, Option(min=0, max=65535, show_default="8000")] = None,
    workers: Annotated[
        int | None, Option(min=1, help="Calls run at once.", show_default="a quarter of the cores, at least 2")
    ] = None,
) -> None:
    """Run the service. Its other settings are GRADPIPE_* variables."""
    from gradpipe_service import server
    from gradpipe_service.settings import Settings

    flags: dict[str, Any] = {"host": host, "port": port, "workers": workers}
    server.serve(Settings(**{name: value for name, value in flags.items() if value is not None}))
