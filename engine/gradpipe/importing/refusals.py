"""What is said of a source that can't be imported."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from gradpipe.errors import Error
from gradpipe.importing.extents import UndecidedError
from gradpipe.importing.values import UnsupportedError

MOST_LISTED = 20


def refusal(operation: str, place: str, how: str = "", missing: Iterable[str] = ()) -> Error:
    others = [name[:80] for name in missing if name != operation]
    also = f" Also missing: {', '.join(others[:MOST_LISTED])}{' and more' * (len(others) > MOST_LISTED)}."
    detail = f"{operation:.80}{' ' * bool(how)}{how:.300} can't be imported (at {place:.300})."
    return Error("invalid_pipeline", detail + also * bool(others))


def refuse_missing(operations: Iterable[tuple[str, str]]) -> None:
    """Those that no table knows, each with its place."""
    if missing := list(operations):
        raise refusal(*missing[0], missing=dict(missing))


@contextmanager
def blaming(operation: str, place: str) -> Iterator[None]:
    """An entry of a table trusts its operands, so whatever it trips over is the source's fault."""
    try:
        yield
    except UnsupportedError as error:
        raise refusal(operation, place, str(error)) from None
    except UndecidedError as error:
        raise refusal(operation, place, "with a form that depends on the sizes") from error
    except (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError) as error:
        raise refusal(operation, place, f"with these operands ({error!s:.200})") from error
