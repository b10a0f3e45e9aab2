"""The `cache` command."""

import numpy as np


def test_cache_is_shown_resized_cleared_and_disabled(run_command, start_remote_server, plane):
    _, client = start_remote_server(plane[0])
    np.asarray(client.open(client.tensors()[0].array_id))
    output = run_command("cache")
    assert "is on, with a limit of 10 GiB" in output and "holds 0 B" not in output
    assert "is on, with a limit of 0.5 GiB" in run_command("cache", "--size", "0.5")
    assert "holds 0 B" in run_command("cache", "--clear")
    assert "is off, with a limit of 0.5 GiB" in run_command("cache", "--off")
