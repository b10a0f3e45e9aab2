"""Paths and links as they are pasted."""

import pytest

from napari_biotensor.protocol.links import parse_link
from napari_biotensor.system.pasted_text import expand_path


@pytest.mark.parametrize("template", ['"{}"', " '{}'\n", "“{}”", "\u202a{}"])
def test_quotes_and_spaces_around_a_path_or_link_are_ignored(tmp_path, template):
    assert expand_path(template.format(tmp_path)) == str(tmp_path)
    assert parse_link(template.format("GRPC://host:1/a")) == parse_link("grpc://host:1/a")


def test_existing_name_keeps_its_quotes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "'a'").mkdir()
    assert expand_path("'a'") == "'a'"
