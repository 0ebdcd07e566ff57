"""Hands calls to a user's executor, which may be a cluster's."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from typing import Any, TypeVar

from ultar_dataloader.util.sealed import Handover

_Result = TypeVar("_Result")


@contextlib.contextmanager
def submitted(
    executor: Executor, function: Callable[..., _Result], calls: Iterable[tuple[Any, ...]]
) -> Iterator[Iterator[_Result]]:
    """Give the results in order. An exception cancels the calls that have not begun.

    The workers get the logins of the datasets within the calls.
    """
    # Dask gives an earlier result for a call that looks the same.
    nonce = os.urandom(8)
    futures = []
    try:
        for arguments in calls:
            secrets = Handover((function, arguments))
            futures.append(executor.submit(_call, function, arguments, secrets, nonce))
        yield (future.result() for future in futures)
    except BaseException:
        for future in futures:
            future.cancel()
        raise


def _call(
    function: Callable[..., _Result], arguments: tuple[Any, ...], secrets: Handover, _nonce: bytes
) -> _Result:
    secrets.accept()
    return function(*arguments)
