"""The `sdrm` program: its commands, the settings they run under, and how it reports trouble."""

import contextlib
import functools
import glob
import inspect
import io
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import platformdirs
import typer

from sdrm._cli.curve.command import curve
from sdrm._cli.fit.command import fit
from sdrm._cli.forecast.command import forecast
from sdrm._cli.options import FileOptions, with_option_groups
from sdrm._cli.output import say
from sdrm._cli.regime import regime
from sdrm._cli.spectrum.command import spectrum
from sdrm._cli.sweep import sweep
from sdrm._files.reading import READING, Reading

# The base of usage errors is Click's in older releases of typer, and its own in later ones.
_UsageError: Any = [kind for kind in typer.BadParameter.__mro__ if hasattr(kind, "exit_code")][-1]

app = typer.Typer(
    help="What a ridge, kernel or random-feature model will do, before it is trained.",
    add_completion=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the program and return its exit status: 1 for bad input, 2 for bad usage."""
    arguments = sys.argv[1:] if arguments is None else arguments
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # Windows would redirect it as cp1252, with no λ.
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _warn(str(message))
        warnings.simplefilter("default", UserWarning)
        # Newer pyparsing aims these at older Matplotlib, as warnings for users.
        warnings.filterwarnings("ignore", "", DeprecationWarning, "matplotlib|pyparsing")
        try:
            return app(list(arguments) or ["--help"], "sdrm", standalone_mode=False) or 0
        except _UsageError as error:
            _complain("error", error.format_message())
            return error.exit_code
        except OSError as error:
            _complain("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        except MemoryError:
            _complain("error", "there is not enough memory for this request; ask for a smaller one")
        except ValueError as error:
            _complain("error", error)
    return 1


def _warn(message: str) -> None:
    if damaged := re.match(
        r"Error reading persistent compilation cache entry for '(.+?)'", message
    ):
        import jax

        folder = Path(jax.config.values["jax_compilation_cache_dir"])
        message = f"the compile cache has a damaged entry, {damaged[1]}-*; delete it from {folder}"
        # JAX never replaces an entry. In our own folder, make room for what it compiles next.
        if folder == platformdirs.user_cache_path("sdrm"):
            with contextlib.suppress(OSError):
                for entry in folder.glob(f"{glob.escape(damaged[1])}-*"):
                    entry.unlink()
                return
    _complain("warning", message)


def _complain(kind: str, message: object) -> None:
    say(f"{kind}: {' '.join(str(message).split())}", file=sys.stderr)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"sdrm {version('sdrm')}")
        raise typer.Exit


@app.callback()
def _program_options(
    _: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    pass


def _with_jax(command: Callable[..., None]) -> Callable[..., None]:
    """The command in float64 with cached compilation. JAX loads when it runs, not for `--help`."""

    @functools.wraps(command)
    def configured(**options: object) -> None:
        import jax

        jax.config.update("jax_enable_x64", True)
        if jax.config.values["jax_compilation_cache_dir"] is None:
            with contextlib.suppress(OSError):  # A read-only home only costs the speed-up.
                cache = platformdirs.user_cache_dir("sdrm", ensure_exists=True)
                jax.config.update("jax_compilation_cache_dir", cache)
                jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        try:
            command(**options)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" in str(error):
                raise MemoryError from error
            raise

    return configured


def _with_files(command: Callable[..., None]) -> Callable[..., None]:
    """The command with the options that say how its files are written."""

    def reading(files: FileOptions, **options: object) -> None:
        mark = {"point": ".", "comma": ",", None: None}[files.decimal]
        token = READING.set(Reading(files.header, mark, files.keep_na))
        try:
            command(**options)
        finally:
            READING.reset(token)

    files = inspect.Parameter("files", inspect.Parameter.KEYWORD_ONLY, annotation=FileOptions)
    own = inspect.signature(command).parameters.values()
    functools.update_wrapper(reading, command)
    reading.__dict__["__signature__"] = inspect.Signature([*own, files])
    return with_option_groups(reading)


for _command in (curve, forecast, spectrum, regime, fit, sweep):
    app.command()(_with_jax(_with_files(_command)))
