"""The options with which a command's permutations run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

import phenokit as pk
from phenokit.cli.options import FILE, threads_option, together
from phenokit.errors import InputError

running_options = together(
    threads_option,
    click.option(
        "--scheduler", metavar="ADDRESS", help="A Dask scheduler: its file, or tls://host:8786."
    ),
    click.option("--checkpoint", type=FILE, help="Keep progress here, and resume from it."),
)


def _connect(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'phenokit[cluster]'") from None
    if Path(scheduler).is_file():
        place = {"scheduler_file": scheduler}
    elif ":" in scheduler:
        place = {"address": scheduler}
    else:
        raise InputError(f"{scheduler!r} is neither a scheduler's file nor an address with a port")
    try:
        return Client(**place, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        if "ssl_context" in str(error):
            raise InputError(
                f"the scheduler {scheduler} uses TLS; set the DASK_DISTRIBUTED__COMM__TLS "
                "variables to its keys, as the job that started it did"
            ) from None
        raise InputError(f"cannot connect to the scheduler {scheduler}: {error}") from None


@contextmanager
def running(given: dict[str, Any]) -> Iterator[None]:
    """Run the block as the options of `running_options` ask."""
    with ExitStack() as stack:
        stack.enter_context(pk.options(threads=given["threads"], checkpoint=given["checkpoint"]))
        if given["scheduler"] is not None:
            client = stack.enter_context(_connect(given["scheduler"]))
            stack.enter_context(pk.options(executor=client))
        yield
