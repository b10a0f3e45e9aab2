"""Regenerate the screenshots in docs/images. The display must be at least 1600 by 1000 pixels.

Usage: python -m scripts.screenshots [OUTPUT_DIRECTORY]

With OUTPUT_DIRECTORY, also save contact sheets of the dock's states there, for both themes and
two widths.
"""

import os
import socket
import sys
import tempfile
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

IMAGES_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"
ROW_TIMEOUT_SECONDS = 20


def process_events(seconds=1.5):
    """Run the Qt event loop for `seconds`."""
    from qtpy.QtWidgets import QApplication

    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        QApplication.processEvents()
        time.sleep(0.005)


def select_row(dock, name):
    """Wait until the row `name` is visible, then select and expand it."""
    tree = dock.catalog.current_view
    deadline = time.monotonic() + ROW_TIMEOUT_SECONDS
    while not (matches := [index for index in tree.get_visible_indexes() if index.data() == name]):
        assert time.monotonic() < deadline, (
            f"No row with name={name!r} after {ROW_TIMEOUT_SECONDS} s; "
            f"the visible rows are {[index.data() for index in tree.get_visible_indexes()]}."
        )
        process_events(0.1)
    tree.setCurrentIndex(matches[0])
    tree.expand(matches[0])
    process_events()


def save_screenshot(viewer, name):
    """Save the window as `name`.jpg, with any open dialog painted on top, and close the dialog."""
    from qtpy.QtGui import QPainter
    from qtpy.QtWidgets import QDialog

    from napari_biotensor.gui.napari_compat import get_main_window

    process_events()
    viewer.screenshot(flash=False)  # It waits for the final view.
    screenshot = get_main_window(viewer).grab()
    for dialog in get_main_window(viewer).findChildren(QDialog):
        if dialog.isVisible():
            painter = QPainter(screenshot)
            painter.drawPixmap(350, 50, dialog.grab())
            painter.end()
            dialog.close()
    screenshot.save(str(IMAGES_DIRECTORY / f"{name}.jpg"), quality=85)


def add_pending_uploads(client):
    """Start two uploads, and interrupt them after about a third of their chunks."""
    import numpy as np

    def interrupt_upload(uploaded_chunks, total_chunks):
        if uploaded_chunks > 30:
            raise InterruptedError

    for name in ("denoised", "failed run"):
        with suppress(InterruptedError):
            pixels = np.ones((99, 256, 256), "u1")
            client.upload(pixels, name, progress=interrupt_upload, ttl_seconds=9000)


def save_guide_screenshots(viewer, dock, server):
    """Save the screenshots of the user guide to `IMAGES_DIRECTORY`."""
    import napari_biotensor as bt
    from napari_biotensor.gui.controllers.layer_commands import run_layer_command

    select_row(dock, "Cells.ome.zarr")
    save_screenshot(viewer, "browser")
    viewer.dims.ndisplay = 3
    viewer.scene.camera.angles = (-20, 25, 30)
    viewer.scene.camera.zoom *= 0.8
    save_screenshot(viewer, "volume")
    viewer.dims.ndisplay = 2
    save_editing_screenshot(viewer)
    viewer.layers.clear()
    client = bt.connect(server.url)
    dock.open_address(client.describe(client.tensors("slide")[0].array_id).link)
    process_events()
    select_row(dock, "Tissue slide.ome.tif")
    (slide_layer,) = viewer.layers
    corners = [[1200, 1500], [1700, 2300]]
    shapes = viewer.add_shapes(
        [corners],
        name="tumour",
        edge_width=14,
        edge_color="yellow",
        face_color="transparent",
        units=slide_layer.units,
    )
    shapes.selected_data = {0}
    run_layer_command("Extract…", viewer)
    save_screenshot(viewer, "extract")
    run_layer_command("Save annotations…", viewer)
    save_screenshot(viewer, "annotations")
    run_layer_command("Copy link to this view", viewer)
    run_layer_command("Keep offline…", viewer)
    save_screenshot(viewer, "offline")
    dock.gallery_button.click()
    process_events(4)
    save_screenshot(viewer, "gallery")
    dock.gallery_button.click()


def save_editing_screenshot(viewer):
    """Save the cells sample with an unsaved stroke, which is then discarded."""
    from napari_biotensor.gui.controllers.viewer import get_viewer_controller

    manager = get_viewer_controller(viewer).label_editing
    viewer.reset_view()
    manager.start_editing(viewer.layers[-1])
    process_events()
    (editor,) = manager.editors
    layer = editor.paint.layer
    layer.selected_label = editor.paint.get_max_label() + 1
    for step in range(12):
        layer.paint((0, 60 + step, 60 + 2 * step), layer.selected_label)
    save_screenshot(viewer, "editing")
    editor.discard_edits()


def save_animation(server):
    """Save a zoom and a pan over the sample slide at 10 Mbit/s, in real time."""
    import napari
    from napari._qt.utils import QImg2array
    from PIL import Image

    import napari_biotensor as bt
    from napari_biotensor.gui.napari_compat import CanvasHooks
    from tests.support.proxy import run_proxy

    viewer = napari.Viewer()
    viewer.window.resize(1500, 800)
    canvas, camera, frames, times = CanvasHooks(viewer).widget, viewer.scene.camera, [], []

    def record_frames(seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            process_events(0.06)
            frame = Image.fromarray(QImg2array(canvas.grabFramebuffer())[..., :3])
            if not frames or frame != frames[-1]:
                frames.append(frame)
                times.append(time.monotonic())

    with run_proxy(server.link.port, 10, 0.04) as proxy:
        client = bt.connect(proxy.url, server.token)
        (layer,) = bt.add_layers(viewer, client, client.tensors("slide")[0].array_id)
        process_events(3)
        record_frames(1)
        camera.zoom = 1 / layer.scale[-1]
        record_frames(2)
        camera.center = (camera.center[-2] + 200, camera.center[-1] + 500)
        record_frames(2)
        durations = [1000 * (end - start) for start, end in pairwise([*times, time.monotonic()])]
        viewer.close()
    first, *others = (
        frame.resize((frame.width // 2, frame.height // 2)).quantize(48) for frame in frames
    )
    first.save(
        IMAGES_DIRECTORY / "progressive.gif",
        save_all=True,
        append_images=others,
        duration=durations,
        loop=0,
    )


def save_plate_screenshot(viewer, dock, directory):
    """Save a 96-well plate of crops of the slide, in which the signal rises from left to right."""
    import numpy as np

    from tests.support.images import write_plate

    slide = 255 - np.asarray(viewer.layers[0].data[2][..., :2]).transpose(2, 0, 1).astype("u2")
    fields = {}
    for row, column, field in np.ndindex(8, 12, 4):
        top, left = 400 + 60 * row + 96 * (field // 2), 500 + 70 * column + 96 * (field % 2)
        if (row, column) not in ((2, 3), (6, 9)):
            crop = slide[:, top : top + 96, left : left + 96]
            fields[f"{'ABCDEFGH'[row]}/{column + 1}/{field}"] = crop * np.uint16(
                [[[6]], [[column + 1]]]
            )
    path = write_plate(Path(directory, "Screen.zarr"), fields, "cyx", scale=[1, 2, 2])
    viewer.layers.clear()
    for frame in list(dock.notification_panel.frames.values()):
        next(reversed(frame.buttons.values())).click()
    dock.open_address(str(path))
    while not viewer.layers:
        process_events(0.1)
    dock.address_bar.setText(path.name)  # Its directory is a temporary one.
    save_screenshot(viewer, "plate")


def save_contact_sheets(viewer, dock, server, output_directory):
    """Save one image for each theme and width, with the dock's states side by side."""
    import napari_biotensor as bt
    from napari_biotensor.gui.controllers.viewer import get_viewer_controller

    notifications = get_viewer_controller(viewer).notifications
    client = bt.connect(server.url)
    screenshots_by_variant = {}
    dock.parent().setFloating(True)

    def capture_state():
        for theme in ("dark", "light"):
            for width in (320, 520):
                viewer.theme = theme
                dock.parent().resize(width, 720)
                process_events(0.4)
                screenshots_by_variant.setdefault((theme, width), []).append(dock.parent().grab())

    notifications.close()
    notifications.changed.emit()
    dock.connection.forget_server()
    capture_state()
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_socket:
        dock.open_address(f"127.0.0.1:{unresponsive_socket.getsockname()[1]}")
        capture_state()
        process_events(4)
    capture_state()
    add_pending_uploads(client)
    dock.open_address(server.url)
    select_row(dock, "Samples")
    select_row(dock, "failed run")
    client.discard("scratch/@fields/failed run", "wrong model")
    select_row(dock, "denoised")
    dock.open_button.click()
    capture_state()
    notifications.close()
    notifications.start_task(
        "Asking",
        lambda task: task.ask_user(
            "lab:8815 needs a token.",
            "Connect",
            input_label="Token",
            checkbox_label="Remember in the system keyring",
        ),
        print,
    )
    select_row(dock, "Tissue slide.ome.tif")
    capture_state()
    notifications.close()
    notifications.changed.emit()
    dock.gallery_button.click()
    process_events(4)
    capture_state()
    for (theme, width), screenshots in screenshots_by_variant.items():
        save_side_by_side(screenshots, Path(output_directory, f"{theme}-{width}.png"))


def save_dialog_sheets(viewer, server, output_directory):
    """Save one image for each theme, with the dialogs for opening and sharing."""
    import napari_biotensor as bt
    from napari_biotensor.gui.controllers.viewer import get_viewer_controller
    from napari_biotensor.gui.dialogs.image_choice import ImageChoiceDialog
    from napari_biotensor.gui.dialogs.share import ShareDialog
    from napari_biotensor.local_server import ServedLocation

    controller, client = get_viewer_controller(viewer), bt.connect(server.url)
    choices = [(entry, client.connection.link) for entry in client.tensors()]
    for viewer.theme in ("dark", "light"):
        screenshots = []
        for dialog in (
            ImageChoiceDialog(controller, ServedLocation("scan.lif", client, ()), choices),
            ShareDialog(controller, "experiments"),
        ):
            dialog.open()
            process_events(0.4)
            screenshots.append(dialog.grab())
            dialog.close()
        save_side_by_side(screenshots, Path(output_directory, f"{viewer.theme}-dialogs.png"))


def save_side_by_side(screenshots, path):
    from qtpy.QtGui import QPainter, QPixmap

    sheet = QPixmap(sum(s.width() for s in screenshots), max(s.height() for s in screenshots))
    sheet.fill()
    painter = QPainter(sheet)
    left = 0
    for screenshot in screenshots:
        painter.drawPixmap(left, 0, screenshot)
        left += screenshot.width()
    painter.end()
    sheet.save(str(path))


def main(home_directory):
    """Save all screenshots, with the plugin's and napari's settings in `home_directory`."""
    os.environ.update(
        NAPARI_BIOTENSOR_HOME=home_directory, NAPARI_CONFIG=f"{home_directory}/settings.yaml"
    )
    import napari_biotensor as bt
    from napari_biotensor.gui.controllers.services import get_default_services
    from napari_biotensor.gui.controllers.viewer import get_viewer_controller
    from napari_biotensor.plugin.application import start_viewer
    from napari_biotensor.transfer.samples.datasets import ensure_samples

    IMAGES_DIRECTORY.mkdir(exist_ok=True)
    viewer = start_viewer("")
    viewer.window.resize(1360, 860)
    while not viewer.layers:
        process_events(0.1)
    with bt.serve() as server:
        bt.connect(server.url).add_source(ensure_samples())
        dock = get_viewer_controller(viewer).show_browser()
        save_guide_screenshots(viewer, dock, server)
        save_plate_screenshot(viewer, dock, tempfile.mkdtemp(dir=home_directory))
        for output_directory in sys.argv[1:]:
            save_contact_sheets(viewer, dock, server, output_directory)
            save_dialog_sheets(viewer, server, output_directory)
        save_animation(server)
    viewer.close()
    # The bundled server uses `home_directory`, which the caller deletes.
    get_default_services().local_server.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(temporary_directory)
