"""The `leasebus` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import sys
from importlib.util import find_spec
from io import TextIOWrapper
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from leasebus.model.errors import LeasebusError, StartupError, Unavailable

from . import (
    applying,
    definitions,
    flows,
    importing,
    keys,
    messages,
    outbox,
    queues,
    sending,
    service,
    watching,
    working,
)
from .terminal import Status, fail


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Unavailable as error:
            fail(error.detail, Status.UNAVAILABLE)
        except LeasebusError as error:
            fail(f"{error.detail} [{error.code}]")
        except StartupError as error:
            fail(str(error))
        except ModuleNotFoundError:
            if find_spec("leasebus.store"):
                raise
            fail(
                f"`leasebus {ctx.invoked_subcommand}` needs the service's code, and only leasebus-client is installed. "
                "Install the `leasebus` package: it is the same URL without `#subdirectory=clients/python`."
            )
        except UnicodeEncodeError as error:  # Python hands on an argument's stray bytes as surrogates
            fail(f"An argument is not valid text in this locale: {error}", Status.USAGE)


app = typer.Typer(
    cls=_Commands,
    help="A message queue and CQRS bus on the SQL database you already run.",
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    pretty_exceptions_enable=False,  # they would print local variables, and with them keys and payloads
    rich_markup_mode=None,  # loading Rich would triple the time of --help
)
for module in service, sending, working, queues, messages, watching, definitions, applying:
    app.add_typer(module.app)
app.add_typer(flows.app, name="flows")
app.add_typer(keys.app, name="keys")
app.add_typer(outbox.app, name="outbox")
app.add_typer(importing.app, name="import")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(version("leasebus" if find_spec("leasebus.store") else "leasebus-client"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None: ...


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may hold what the locale cannot write
    app(prog_name="leasebus")
