"""The `phenokit` command."""

import gc
import io
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.util import LazyLoader, find_spec, module_from_spec
from typing import Any

import click

from phenokit import __version__
from phenokit.cli.messages import in_options
from phenokit.errors import InputError

COMMANDS = """
    anova classify convert factors gam gblup glm gpa lmm modularity network outlines pca place
    predict report scan
""".split()  # noqa: SIM905
"""Each is the function of that name in the module of that name."""
# A model can find that a table needed these.
_READ_EARLIER = {"dates": "--dates", "text": "--text"}


class _LazyGroup(click.Group):
    """Imports only the command that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(import_module(f"phenokit.cli.{cmd_name}"), cmd_name)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="phenokit")
def phenokit() -> None:
    """Statistics for high-dimensional phenotypes."""


def _report(kind: str, message: object) -> None:
    click.echo(f"{kind}: {' '.join(str(message).split())}", err=True)


def _prepare_output() -> None:
    """Redirected output is UTF-8, like the files that are written, and not Windows' code page."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            as_in_files: Any = {} if stream.isatty() else {"encoding": "utf-8", "newline": "\n"}
            stream.reconfigure(errors="backslashreplace", **as_in_files)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Bad input gives one line on standard error, and a non-zero exit."""
    status: Any
    _prepare_output()
    # On Windows, click would expand the `*` and `~` of patterns and formulas.
    settings: Any = {"standalone_mode": False, "windows_expand_args": False}
    # Warnings wait for the outcome, so that a failure's one line stands alone.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", UserWarning)
        try:
            status = phenokit.main(arguments, "phenokit", **settings) or 0
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            status = error.exit_code
        except click.ClickException as error:
            _report("error", error.format_message())
            status = error.exit_code
        except InputError as error:
            _report("error", in_options(error, _READ_EARLIER))
            status = 1
        except MemoryError as error:
            _report("error", f"out of memory: {error}" if str(error) else "out of memory")
            status = 1
        except OSError as error:
            _report("error", error)
            status = 1
        except click.Abort:
            status = 130
    for warning in caught if status == 0 else ():
        _report("warning", warning.message)
    sys.exit(status)


def _defer_numpy_tools() -> None:
    """SciPy takes every name of NumPy's, which would load its Fortran compiler and its tests."""
    import numpy as np

    for name in ("f2py", "testing"):
        if name not in vars(np) and (spec := find_spec(f"numpy.{name}")) and spec.loader:
            spec.loader = LazyLoader(spec.loader)
            sys.modules[spec.name] = vars(np)[name] = module = module_from_spec(spec)
            spec.loader.exec_module(module)


def run() -> None:
    """`main`, as a process of its own."""
    # Nearly all objects come from imports and never die, so searching them is wasted time.
    gc.set_threshold(500_000)
    _defer_numpy_tools()
    try:
        main()
    finally:
        gc.freeze()
