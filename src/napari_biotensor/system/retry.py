"""Retry a call that failed because its server was unavailable, or its file was open."""

import math
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from napari_biotensor.errors import ServerUnavailableError

T = TypeVar("T")
_REPLACE_DELAYS = (0.01, 0.05, 0.2, 0.5)


def call_with_retries(
    function: Callable[[], T],
    delays: Iterable[float],
    *,
    should_retry: Callable[[ServerUnavailableError], bool] = lambda error: True,
    timeout: float = math.inf,
    sleep: Callable[[float], object] = time.sleep,
) -> T:
    """Call the idempotent `function`, and again after each of `delays` while it fails.

    Only a `ServerUnavailableError` that `should_retry` accepts is retried, and no attempt starts
    after `timeout` seconds. `sleep` can abort the retries by raising.
    """
    deadline = time.monotonic() + timeout
    for delay in delays:
        try:
            return function()
        except ServerUnavailableError as error:
            if time.monotonic() + delay > deadline or not should_retry(error):
                raise
        sleep(delay)
    return function()


def replace_with_retries(source: Path, target: Path) -> None:
    """Call `os.replace`, which Windows refuses while any process has either path open."""
    for delay in _REPLACE_DELAYS:
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(delay)
    return os.replace(source, target)
