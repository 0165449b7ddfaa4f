"""The `gradpipe` command. Each subcommand is a module, which imports what is heavy only when it runs."""

import sys

import typer
from pydantic import ValidationError

from gradpipe.errors import Error
from gradpipe_service.cli.check import check
from gradpipe_service.cli.explain import explain
from gradpipe_service.cli.importing import import_model
from gradpipe_service.cli.key import key
from gradpipe_service.cli.minimize import minimize
from gradpipe_service.cli.publish import publish
from gradpipe_service.cli.run import run
from gradpipe_service.cli.sample import sample
from gradpipe_service.cli.serve import serve
from gradpipe_service.cli.store import store

app = typer.Typer(
    help="Compile tensor programs and their gradients, and run or serve them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in serve, run, explain, check, minimize, sample, publish, key, store:
    app.command()(command)
app.command("import")(import_model)


def main() -> None:
    try:
        app()
    except Error as error:
        sys.exit(f"gradpipe: {error.code}: {error}")
    except ValidationError as invalid:
        if not invalid.title.endswith("Settings"):
            raise
        faults = (f"GRADPIPE_{str(fault['loc'][0]).upper()}: {fault['msg']}" for fault in invalid.errors())
        sys.exit(f"gradpipe: {'; '.join(faults)}")
    except OSError as error:
        sys.exit(f"gradpipe: {error}")
