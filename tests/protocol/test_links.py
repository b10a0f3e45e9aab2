"""Parsing and formatting of links."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from qtpy.QtCore import QUrl

import napari_biotensor as bt
from napari_biotensor.protocol.links import Link, parse_link


@pytest.mark.parametrize(
    "text",
    [
        "lab",
        "LAB:8815",
        " <GRPC://lab/> ",
        "grpc+tcp://lab",
        '"grpc://lab:8815"\n',
        "\ufeffgrpc://lab",
    ],
)
def test_parse_link_normalizes_scheme_case_port_and_delimiters(text):
    assert parse_link(text) == Link("lab")


@given(st.text(st.characters(exclude_categories=["Cs"]), min_size=1).map(lambda text: f"s/{text}x"))
def test_array_id_round_trips_through_link_text_and_qurl(array_id):
    link = Link("lab", 1, True, array_id)
    assert parse_link(str(link)) == parse_link(QUrl(str(link)).toString()) == link


@given(st.text() | st.text("grpcs+:/[]%@?#.1a ").map("grpc://".__add__))
def test_arbitrary_text_parses_or_raises_link_error(text):
    with suppress(bt.LinkError):
        assert parse_link(text).host
