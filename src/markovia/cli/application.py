"""The command tree, and the syntax that all commands share."""

from collections.abc import Sequence
from importlib import import_module
from pkgutil import iter_modules
from typing import Literal

from cyclopts import App, Parameter

from .. import __version__
from . import commands

#: Parameters of the library whose option has another name.
OPTION_ALIASES = {
    "duration": "--length",
    "exact_states": "--exact",
    "order": "--lags",
    "pseudocounts": "--smoothing",
}

app = App(
    name="markovia",
    help="Exact, fast Markov chains and hidden Markov models.\n\n"
    "Try: markovia fit example:nile --column volume --order year --states 2",
    help_format="plaintext",
    version=__version__,
    # Flags have no --no- form, the last of a repeated option wins, and values are never JSON.
    default_parameter=Parameter(negative=(), allow_repeating=True, json_list=False),
)


def get_option_names(arguments: Sequence[str]) -> dict[str, str]:
    """By library parameter name, the options of the command that `arguments` selects."""
    command = app.parse_commands(arguments)[1][-1]
    options = [each.name for each in command.assemble_argument_collection()]
    names = {name[2:].replace("-", "_"): name for name in options if name.startswith("--")}
    names.pop("order", None)  # In the library's messages, it is a lag count and not a column.
    return names | {name: option for name, option in OPTION_ALIASES.items() if option in options}


@app.command(name="completion", version_flags=())
def print_completion_script(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a shell's completion script.

    Args:
        shell: The shell that will load the script.
    """
    print(app.generate_completion(shell=shell))
    if shell == "zsh":  # The script only defines its function, as a file in $fpath would.
        print("compdef _cyclopts_markovia markovia")


for name in (info.name for info in iter_modules(commands.__path__)):
    module = import_module(f"{commands.__name__}.{name}")
    if hasattr(module, "app"):
        app.command(module.app)
    else:
        app.command(getattr(module, f"run_{name}"), name, version_flags=())
