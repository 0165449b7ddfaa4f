"""`gradpipe key`"""

import secrets
from typing import Annotated, Literal

from typer import Option

from gradpipe_service.cli import common


def key(
    space: Annotated[str, Option(callback=common.space_name, help="The space that it opens.")] = "default",
    role: Annotated[Literal["run", "write"], Option(help="run may call, read, and run its own jobs.")] = "run",
) -> None:
    """Make an API key. Prints the key, which is kept nowhere, and then its entry for GRADPIPE_KEYS_FILE."""
    from gradpipe_service.keys import sha256

    secret = f"gp_{secrets.token_urlsafe(32)}"
    print(f'{secret}\n\n[[keys]]\nsha256 = "{sha256(secret)}"\nspace = "{space}"\nrole = "{role}"')
