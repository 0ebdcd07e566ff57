"""What every family of subcommands shares."""

import argparse
from typing import TypeAlias

# Quoted, because argparse's class is generic only to the type checker.
Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


class CommandError(Exception):
    """A failure that the user can mend. It is printed without a traceback, with exit status 1."""
