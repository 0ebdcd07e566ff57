"""All cases, in the order in which they run and are shown."""

from benchmarks.archives import cases as archives
from benchmarks.attach import cases as attach
from benchmarks.decoding import cases as decoding
from benchmarks.growth import cases as growth
from benchmarks.harness.model import Case
from benchmarks.harness.workspace import Workspace
from benchmarks.indexing import cases as index_cases
from benchmarks.interfaces import cases as interfaces
from benchmarks.keys import cases as key_cases
from benchmarks.node import cases as node
from benchmarks.plans import cases as plans
from benchmarks.preparing import cases as preparing
from benchmarks.reading import cases as read_cases
from benchmarks.remote import cases as remote_cases
from benchmarks.scale import cases as scale
from benchmarks.store import cases as store_cases
from benchmarks.switch import cases as switch
from benchmarks.tokens import cases as tokens
from benchmarks.viewer import cases as viewer


def cases(workspace: Workspace, *, io: str | None = None) -> list[Case]:
    """Nothing touches the disk until a contender is measured."""
    modules = (
        decoding,
        index_cases,
        read_cases,
        key_cases,
        remote_cases,
        store_cases,
        preparing,
        plans,
        tokens,
        archives,
        switch,
        attach,
        growth,
        scale,
        node,
        viewer,
        interfaces,
    )
    return [case for module in modules for case in module.cases(workspace, io=io)]
