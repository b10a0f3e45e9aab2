"""Dropping and pasting links on a real canvas."""

from qtpy.QtWidgets import QApplication

from napari_biotensor.plugin.reader import get_reader
from tests.support.window import drop_on_widget


def test_dropped_link_is_rendered_in_micrometers(window, quadrant_server):
    assert drop_on_widget(window.canvas, urls=[quadrant_server.get_link()])
    dna, actin = window.wait_for_layers(2)
    assert (dna.name, actin.name, dna.multiscale) == ("DNA", "Actin", True)
    assert (list(dna.scale), list(dna.translate)) == ([2, 0.25, 0.25], [0, 100, 200])
    assert [str(unit) for unit in dna.units] == ["micrometer"] * 3
    assert dna.axis_labels == ("z", "y", "x")
    assert dna.metadata["biotensor"].keys() == {"link", "array_id", "content_version"}
    assert window.get_color_at(390, 440) == [0, 0, 255]
    assert window.get_color_at(410, 460) == [0, 255, 0]
    assert window.get_color_at(390, 460) == [0, 0, 0]


def test_clipboard_link_opens_as_new_image(window, quadrant_server):
    QApplication.clipboard().setText(quadrant_server.get_link())
    window.canvas._image_from_clipboard()
    window.wait_for_layers(2)


def test_link_with_a_capitalized_scheme_opens(window, quadrant_server):
    for scheme in ("GRPC", "Grpc"):
        link = quadrant_server.get_link().replace("grpc", scheme, 1)
        assert window.viewer.open(link, plugin="napari-biotensor")
    assert get_reader("HTTP://127.0.0.1/a.png") is None
