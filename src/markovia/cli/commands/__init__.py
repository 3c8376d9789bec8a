"""One module for each command. Docstrings are the text of `--help`, line breaks included.

The module NAME defines the function `run_NAME`, or an `app` if the command has subcommands.
Parameters that name input files end in `_path` or `_paths`, so that `--output` cannot replace them.
"""
