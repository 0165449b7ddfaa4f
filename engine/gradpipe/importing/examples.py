"""The `sizes` that come with a function's example arguments."""

from collections.abc import Mapping, Sequence

from gradpipe.errors import Error, pointer_to

NamedAxes = Mapping[str, Sequence[int | str | None]]  # by input, an entry for each axis; None is the example's length


def checked_sizes(sizes: NamedAxes, shapes: Mapping[str, Sequence[int]]) -> dict[str, list[int | str]]:
    checked = {}
    for name, entries in sizes.items():
        if name not in shapes:
            detail = f"`sizes` names {name!r}, but the arrays are {', '.join(shapes)}."
            raise Error("invalid_request", detail, pointer_to("sizes", name))
        pairs = list(zip(entries, shapes[name], strict=False))
        if len(entries) != len(shapes[name]) or any(isinstance(entry, int) and entry != n for entry, n in pairs):
            detail = f"`sizes` gives {name} the shape {list(entries)}, but its example has {list(shapes[name])}."
            raise Error("shape_mismatch", detail, pointer_to("sizes", name))
        checked[name] = [extent if entry is None else entry for entry, extent in pairs]
    return checked
