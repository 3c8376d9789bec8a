"""The `markovia` command. Results go to standard output, and everything else to standard error.

Help must start without NumPy, Numba, Polars or SciPy. So `console` and the modules of
`commands` import the library, and the modules here that use it, inside their functions.
"""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from cyclopts import CycloptsError

from ..core.errors import OPTION_NAMES
from .application import app, get_option_names, print_completion_script
from .console import print_notice, report_compilation


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command.

    Args:
        arguments: The command line without the program name. Defaults to `sys.argv[1:]`.

    Returns:
        The exit code: 0 on success, 1 for invalid input, 130 after Ctrl-C.

    Raises:
        SystemExit: With code 2 for a usage error, and with code 0 after printing the help, the
            version or a completion script. With code 143 after SIGTERM, if `arguments` is None.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack characters of a name.
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:
        _configure_process()
        arguments = sys.argv[1:]
    try:
        run_command = _parse_arguments(arguments)
        with OPTION_NAMES.set(get_option_names(arguments)), report_compilation():
            run_command()
        sys.stdout.flush()
    except BrokenPipeError:
        pass
    except KeyboardInterrupt:
        return _report_error("interrupted", 130)
    except OSError as error:
        return _report_error(f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError:
        return _report_error("out of memory")
    except (ValueError, ModuleNotFoundError) as error:
        return _report_error(error)
    except BaseException as error:  # A Rust library's panic is not an `Exception`.
        if isinstance(error, SystemExit) or sys.flags.dev_mode:
            raise
        return _report_error(f"unexpected error: {error}. PYTHONDEVMODE=1 shows the details.")
    return 0


def _configure_process() -> None:
    """Set the process-wide state, which a program that calls `main` manages itself."""
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    null_stream = io.TextIOWrapper(io.FileIO(null_descriptor, "w", closefd=False), "utf-8")
    sys.stdout, sys.stderr = sys.stdout or null_stream, sys.stderr or null_stream  # If closed.
    atexit.register(gc.freeze)  # Collecting Numba's objects would take a fifth of a short run.
    atexit.register(_discard_unwritable_output, null_descriptor)
    # Unwind the stack, which removes temporary files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if not sys.flags.dev_mode:
        warnings.showwarning = lambda message, *_: print_notice(f"Warning: {message}")
        sys.unraisablehook = lambda _: None  # An interrupted writer may fail in its finalizer.
        # A Rust library prints its panic to descriptor 2 before it raises the exception.
        encoding, errors = sys.stderr.encoding, sys.stderr.errors
        sys.stderr = io.TextIOWrapper(io.FileIO(os.dup(2), "w"), encoding, errors, None, True)
        os.dup2(null_descriptor, 2)


def _discard_unwritable_output(null_descriptor: int) -> None:
    """Prevent a second error, from the interpreter's last flush to a closed pipe or a full disk."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:
            os.dup2(null_descriptor, stream.fileno())


def _parse_arguments(arguments: Sequence[str]) -> Callable[[], None]:
    """Bind a command to its arguments. Exit if the command line does not need the library."""
    try:
        function, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        raise SystemExit(_report_error(error, 2)) from None
    run_command = partial(function, *bound.args, **bound.kwargs)
    if function == app.help_print and set(app.help_flags).isdisjoint(arguments):
        with redirect_stdout(sys.stderr):
            run_command()
        raise SystemExit(_report_error("COMMAND is required", 2))
    if function in (app.help_print, app.version_print, print_completion_script):
        with suppress(SystemExit):  # Rich exits with code 1 on a broken pipe.
            run_command()
        raise SystemExit(0)
    bound.apply_defaults()
    _validate_output_path(bound.arguments)
    return run_command


def _validate_output_path(arguments: dict[str, Any]) -> None:
    """Reject an `--output` that has no directory or is an input, before any long computation."""
    if arguments.get("output") is None:
        return
    output = Path(arguments["output"])
    if not output.resolve().parent.is_dir():
        raise ValueError(f"cannot write --output {output}: {output.parent} is not a directory")
    input_paths = [value for name, value in arguments.items() if name.endswith("_path") and value]
    input_paths += chain(*(value for name, value in arguments.items() if name.endswith("_paths")))
    files = filter(os.path.exists, (0 if path == "-" else path for path in input_paths))
    if output.is_file() and any(os.path.samefile(output, file) for file in files):
        raise ValueError(f"--output {output} is an input, and will not be overwritten")


def _report_error(error: Exception | str, exit_code: int = 1) -> int:
    print_notice(f"markovia: {error}")
    return exit_code
