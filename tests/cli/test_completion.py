"""Completion scripts, in the shells that are installed."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from markovia.cli import main

# Each driver loads the file `script`, and prints the candidates for the command line in $LINE.
DRIVERS = {
    "bash": """
eval "$(< script)"
read -ra COMP_WORDS <<< "$LINE"
COMP_CWORD=$((${#COMP_WORDS[@]} - 1)) COMP_LINE=$LINE COMP_POINT=${#LINE}
[[ $(complete -p markovia) =~ -F\\ ([^ ]+) ]] && "${BASH_REMATCH[1]}"
echo "${COMPREPLY[@]}"
""",
    "fish": 'cat script | source; complete --do-complete "$LINE"',
    # Zsh completes only in its line editor. Ctrl-A then turns the line into an echo command.
    "zsh": """
zmodload zsh/zpty
zpty shell zsh -f -i
zpty -w shell 'bindkey -e; autoload -U compinit; compinit -uD; eval "$(< script)"'
zpty -w shell "$LINE"$'\\t\\001echo \\005; exit'
zpty -r shell
""",
}


@pytest.mark.parametrize("shell", DRIVERS)
def test_commands_options_choices_and_files(capsys, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["completion", shell])
    Path("script").write_text(capsys.readouterr().out, "utf-8")
    for line, expected in [
        ("fore", "forecast"),
        ("speech rec", "recognize"),
        ("fit data.csv --min-s", "--min-stay"),
        ("fit data.csv --emission stu", "student-t"),
        ("score lev", "levels.json"),
        ("score levels.json da", "data.csv"),
        ("fit data.csv --checkpoint lev", "levels.json"),
        ("tagger train da", "data.csv"),
    ]:
        environment = os.environ | {"LINE": f"markovia {line}"}
        command = [shell, "-c", DRIVERS[shell]]
        stdout = subprocess.run(command, env=environment, capture_output=True, timeout=60).stdout
        assert expected.encode() in stdout, line
