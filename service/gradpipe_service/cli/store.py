"""`gradpipe store`"""

from pathlib import Path
from typing import Annotated

from typer import Argument


def store(file: Annotated[Path, Argument(exists=True, dir_okay=False, help="A tensor in a .npy file.")]) -> None:
    """Put a tensor of any size straight into GRADPIPE_STORE, with no service between. Prints its ref."""
    from gradpipe_service.settings import Settings
    from gradpipe_service.store import Store
    from gradpipe_service.store.imports import pack_file

    tensor = pack_file(file)
    print(Store(Settings()).tensors.save(tensor).ref)
