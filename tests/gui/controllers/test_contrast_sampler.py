"""Contrast samples in the background."""

import napari_biotensor as bt
from napari_biotensor.gui.controllers import contrast_sampler
from tests.support import images


def test_failed_contrast_sample_is_reported_and_retried(
    window, start_server, tmp_path, monkeypatch
):
    pixels = images.make_noise((7, 40, 40), max_value=100)
    pixels[6] += 1000
    pixels[6, 0, 0] = 60_000
    window.enter_address(
        start_server(images.write_ome_zarr(tmp_path / "a", pixels, "cyx")).get_link()
    )
    hidden_layer = window.wait_for_layers(7)[6]

    def fail_sample(*_):
        raise bt.ServerUnavailableError("The server is restarting.")

    with monkeypatch.context() as patch:
        patch.setattr(contrast_sampler, "sample_contrast", fail_sample)
        hidden_layer.visible = True
        window.wait_for_notification("The server is restarting.")
    window.wait_until(lambda: not window.get_notification_texts())
    assert [round(limit, -2) for limit in hidden_layer.contrast_limits] == [1000, 1100]
