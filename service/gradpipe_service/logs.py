"""Logs: a JSON object a line on standard error, or readable text when that is a terminal."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from gradpipe.errors import Error
from gradpipe_service.settings import Settings

BUG = "This is a bug in gradpipe. The server's log has the details, under this reply's X-Request-ID."

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


def configure(settings: Settings) -> None:
    """Sends our own events and those of libraries through one formatter."""
    rendering: list[Processor] = (
        # Plain tracebacks, since the fancy ones show local variables, and so keys and users' data.
        [structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback, repr_native_str=True)]
        if sys.stderr.isatty()
        else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[
                structlog.processors.add_log_level,
                structlog.processors.TimeStamper(fmt="iso"),
                _add_request_id,
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                *rendering,
            ]
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for name in "gradpipe_service", "uvicorn":
        logging.getLogger(name).setLevel(settings.log_level.upper())
    structlog.configure(
        processors=[structlog.stdlib.filter_by_level, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=lambda *_: logging.getLogger("gradpipe_service"),
        wrapper_class=structlog.stdlib.BoundLogger,
        cache_logger_on_first_use=True,
    )


@contextmanager
def surviving(event: str) -> Iterator[None]:
    """For work in the background, which is tried again later: a failure is logged, and ends only the block."""
    try:
        yield
    except Error as error:
        structlog.get_logger().warning(event, detail=error.detail)
    except Exception:
        structlog.get_logger().exception(event)


def _add_request_id(logger: WrappedLogger, method: str, event: EventDict) -> EventDict:
    if current := request_id.get():
        event["request_id"] = current
    return event
