"""A worker process: runs the pickled calls on standard input, until that ends."""

import faulthandler
import os
import pickle
import signal
from typing import Any

from napari_biotensor.errors import BiotensorError
from napari_biotensor.system.allocator import configure_malloc, reduce_gc_frequency
from napari_biotensor.system.imports import block_pandas_import


def run_calls() -> None:
    """Answer each call with its result and its error, one of which is None."""
    # Ctrl+C in a terminal reaches the entire process group.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    configure_malloc()
    reduce_gc_frequency()
    block_pandas_import()
    with open(0, "rb") as calls, open(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # A library may print.
        while calls.peek(1):
            function, arguments, lifetime = pickle.load(calls)
            # This ends a call that hangs while it holds the GIL, even if the server has died.
            faulthandler.dump_traceback_later(lifetime, exit=True)
            reply: tuple[Any, Exception | None]
            try:
                reply = function(*arguments), None
            except BiotensorError as error:
                reply = None, error
            except Exception as error:  # noqa: BLE001 - The server reports it.
                reply = None, RuntimeError(f"{type(error).__name__}: {error}")
            faulthandler.cancel_dump_traceback_later()
            pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()


if __name__ == "__main__":
    run_calls()
