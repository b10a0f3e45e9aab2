"""Paging the catalog tree, and preserving its state across refreshes."""

from qtpy.QtCore import QModelIndex

from napari_biotensor.gui.catalog.rows import PAGE_SIZE
from tests.support import images

PIXELS = images.make_noise((20, 20))


def test_large_directory_loads_by_page_and_keeps_scroll_position_on_refresh(
    window, upstream, qtmodeltester
):
    upstream.max_rows = 1000
    for index in range(PAGE_SIZE * 2 + 5):
        upstream.add_tensor(f"s{index}", PIXELS, "yx", url=f"file:///lab/run/{index}.tif")
    window.enter_address(upstream.url)
    window.wait_for_row("0.tif")

    def scroll_to_last_row():
        window.tree.scrollToBottom()
        return window.get_row_names()[-1] == "404.tif"

    window.wait_until(scroll_to_last_row)
    window.click_row("400.tif")
    window.wait_until(window.dock.catalog.details_panel.isVisible)
    window.wait_for_row("400.tif")
    expected_names = window.get_row_names()
    model = window.tree.row_model
    qtmodeltester.check(model)

    upstream.add_tensor("early", PIXELS, "yx", url="file:///lab/run/0a.tif")
    window.wait_until(lambda: model.rowCount(model.index(0, 0, QModelIndex())) == 406)
    assert window.get_row_names() == expected_names
    assert [row.name for row in window.tree.get_selected_rows()] == ["400.tif"]


def test_directory_keeps_expansion_and_selection_when_it_gets_a_sibling(window, upstream):
    upstream.add_tensor("a", PIXELS, "yx", url="file:///lab/run/a.tif")
    window.enter_address(upstream.url)
    window.click_row("a.tif")
    upstream.add_tensor("b", PIXELS, "yx", url="file:///lab/other/b.tif")
    window.wait_until(lambda: window.get_row_names() == ["lab", "other", "run", "a.tif"])
    assert [row.name for row in window.tree.get_selected_rows()] == ["a.tif"]
