"""`gradpipe store`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from gradpipe_service.cli import common


def store(
    file: Annotated[str, Argument(metavar="FILE_OR_CHECK", help="A tensor in a .npy file, or the word check.")],
    space: Annotated[
        str | None, Option(callback=common.space_name, help="The space to put it in, or the only one to check.")
    ] = None,
) -> None:
    """Work on GRADPIPE_STORE itself, with no service between.

    `store FILE` puts in a tensor of any size, and prints its ref.

    `store check` reads everything, names what is damaged or doesn't belong, and then exits with 1.
    """
    from gradpipe_service.keys import DEFAULT_SPACE
    from gradpipe_service.settings import Settings
    from gradpipe_service.store import Store
    from gradpipe_service.store.imports import pack_file

    if Path(file).is_file():
        tensor = pack_file(Path(file))
        print(Store(Settings()).space(space or DEFAULT_SPACE).tensors.save(tensor).ref)
    elif file == "check":
        _check(space)
    else:
        raise BadParameter(f"{file!r} is not a file")


def _check(only: str | None) -> None:
    from gradpipe_service.settings import Settings
    from gradpipe_service.store import Store
    from gradpipe_service.store.audit import audit

    store, faults = Store(Settings(), create=False), 0
    spaces = {space.name: space for space in store.spaces()}
    if only and only not in spaces:
        raise BadParameter(f"the store has no space {only}, only {', '.join(spaces)}", param_hint="--space")
    for space in [spaces[only]] if only else spaces.values():
        for fault in audit(space):
            print(f"{space.name}: {fault}")
            faults += 1
    if faults:
        raise Exit(1)
    print("The store is whole.")
