"""The connection options that several commands share."""

import pytest

from tests.support import servers


@pytest.mark.parametrize("template", ["{}", "{}\r\n", "\ufeff{}\n", "  {}  \n\n"])
def test_token_file_may_contain_whitespace_and_byte_order_mark(
    run_command, start_server, plane, tmp_path, template
):
    directory, _ = plane
    token_file = tmp_path / "token"
    token_file.write_bytes(template.format(servers.TOKEN).encode())
    server = start_server(directory, register_token=False)
    assert "plane" in run_command("ls", server.url, "--token-file", token_file)
