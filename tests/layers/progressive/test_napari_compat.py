"""One test for each private hook in napari's slicing of a layer."""

import numpy as np
import pytest
from napari.settings import get_settings

from napari_biotensor.layers.progressive import napari_compat
from napari_biotensor.layers.progressive.napari_compat import SliceContent, SliceHooks, VoxelGrid
from tests.support.window import call_from_napari, get_displayed_pixels

PIXELS = np.arange(3 * 8 * 8, dtype="u2").reshape(3, 8, 8)
PLACEHOLDER = 9999


class ManualSource:
    """A `SliceSource` whose slices are placeholders until `finish_loading`."""

    def __init__(self, layer):
        self.is_loaded, self.grid = False, None
        self.hooks = SliceHooks(layer, self)
        self.hooks.redraw_layer()

    def accepts_data(self):
        return True

    def read_slice(self, array, key, displayed_axes, *, is_volume):
        if self.grid:
            return SliceContent(PIXELS[:, 4:, 4:], True, self.grid)
        pixels = array[key] if self.is_loaded else np.full_like(array[key], PLACEHOLDER)
        return SliceContent(pixels, self.is_loaded)

    def read_thumbnail(self, array, key):
        return array[key]

    def get_level_grid(self, array):
        return None

    def is_exact_at(self, index):
        return False

    def finish_loading(self):
        self.is_loaded = True
        self.hooks.redraw_layer()

    def stop_loading(self):
        pass


@pytest.fixture
def layer(viewer):
    return viewer.add_image([PIXELS, PIXELS[:, ::2, ::2]], contrast_limits=(0, 500))


def test_image_and_labels_layers_are_supported(viewer, layer):
    assert napari_compat.supports_synchronous_slicing(viewer)
    assert SliceHooks.supports_layer(layer) and SliceHooks.supports_layer(viewer.add_labels(PIXELS))
    assert not SliceHooks.supports_layer(viewer.add_points())


def test_slice_comes_from_the_source_and_loaded_follows_it(layer):
    loaded_values = []
    layer.events.loaded.connect(lambda _: loaded_values.append(layer.loaded))
    source = ManualSource(layer)
    assert (get_displayed_pixels(layer) == PLACEHOLDER).all() and layer.data[0] is PIXELS
    source.finish_loading()
    np.testing.assert_array_equal(get_displayed_pixels(layer), PIXELS[1, ::2, ::2])
    assert loaded_values == [False, True]


def test_coarsest_level_of_2d_data_is_not_read_by_napari(viewer):
    layer = viewer.add_image([PIXELS[0], PIXELS[0, ::2, ::2]], visible=False)
    layer._level_materializer = lambda level: pytest.fail("the level was read")
    ManualSource(layer)
    layer.visible = True
    assert (get_displayed_pixels(layer) == PLACEHOLDER).all()


def test_value_is_none_for_napari_and_exact_for_other_callers(layer):
    ManualSource(layer)
    assert call_from_napari(layer.get_value, (1, 2, 2)) is None
    assert layer.get_status((1, 2, 2))["value"] == f"1, {PIXELS[1, 2, 2]}"


def test_contrast_is_reset_only_from_the_final_slice(layer):
    source = ManualSource(layer)
    call_from_napari(layer.reset_contrast_limits)
    assert layer.contrast_limits == [0, 500]
    source.finish_loading()
    assert layer.contrast_limits == [64, 118]


def test_auto_contrast_skips_placeholders(layer):
    layer.auto_contrast = True
    ManualSource(layer)
    assert layer.contrast_limits == [64, 118]


def test_hooked_layer_is_sliced_at_once_under_async_slicing(viewer, layer, monkeypatch):
    monkeypatch.setattr(get_settings().experimental, "async_", True)
    napari_compat.slice_hooked_layers_synchronously(viewer)
    source = ManualSource(layer)
    source.is_loaded = True
    layer.refresh()
    assert get_displayed_pixels(layer)[0, 0] == PIXELS[1, 0, 0]
    viewer.dims.set_current_step(0, 2)
    assert get_displayed_pixels(layer)[0, 0] == PIXELS[2, 0, 0]


def test_outdated_response_is_dropped(viewer, layer):
    response = layer._slicing_state._make_slice_request(viewer.dims)()
    ManualSource(layer).finish_loading()
    viewer.dims.set_current_step(0, 2)
    layer._slicing_state._update_slice_response(response)
    assert get_displayed_pixels(layer)[0, 0] == PIXELS[2, 0, 0]


def test_part_of_a_volume_has_its_own_cursor_values(viewer, layer):
    viewer.dims.ndisplay = 3
    source = ManualSource(layer)
    source.grid = VoxelGrid((3, 4, 4), (1, 1, 1), (0, 4, 4), level=0)
    source.finish_loading()
    arguments = {"view_direction": (1, 0, 0), "dims_displayed": [0, 1, 2]}
    assert layer.get_value((0, 5, 6), **arguments) == (0, PIXELS[2, 5, 6])
    assert layer.get_value((0, 1, 1), **arguments) is None


def test_removing_the_hooks_discards_placeholders(viewer, layer):
    ManualSource(layer).hooks.remove()
    assert PLACEHOLDER not in get_displayed_pixels(layer)
    viewer.dims.events.point(value=viewer.dims.point)
    np.testing.assert_array_equal(get_displayed_pixels(layer), PIXELS[1, ::2, ::2])
