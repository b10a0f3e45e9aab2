"""The `ls` and `info` commands."""

import json


def test_ls_and_info_print_tables_and_json(run_command, server):
    assert "[b]a.ome.tif" in run_command("ls", server.url)
    (entry,) = json.loads(run_command("ls", server.url, "--json"))
    table = run_command("info", entry["link"])
    assert "0.5 µm" in table and "  T 1, C 2, Z 3, Y 1200, X 1100\n" in table
    assert json.loads(run_command("info", entry["link"], "--json"))["physical_scale"][-1] == 0.5
