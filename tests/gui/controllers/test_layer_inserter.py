"""Adding the layers of an image while the window stays responsive."""

from qtpy.QtCore import QTimer


def test_window_handles_events_between_two_channels(connected_window):
    window, layer_counts = connected_window, set()
    timer = QTimer(window.dock, interval=0)
    timer.timeout.connect(lambda: layer_counts.add(len(window.viewer.layers)))
    timer.start()
    window.click_row("cells.zarr", double_click=True)
    window.wait_until(lambda: 2 in layer_counts)
    timer.stop()
    assert layer_counts == {0, 1, 2}
