"""All cases, in the order in which they run and are shown."""

from . import growth, index_cases, key_cases, read_cases, remote_cases, store_cases
from .model import Case
from .workspace import Workspace


def cases(workspace: Workspace, *, io: str | None = None) -> list[Case]:
    """Nothing touches the disk until a contender is measured."""
    modules = (index_cases, read_cases, key_cases, remote_cases, store_cases, growth)
    return [case for module in modules for case in module.cases(workspace, io=io)]
