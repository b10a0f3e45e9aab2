"""The `view` command, which starts napari."""

import subprocess

import numpy as np
from PIL import Image

from tests.support import servers


def test_screenshot_shows_the_image(tmp_path):
    pixels = np.full((64, 64, 3), (200, 40, 90), "u1")
    Image.fromarray(pixels).save(tmp_path / "a.png")
    command = servers.build_command("view", "a.png", "--screenshot", "window.png")
    subprocess.run(command, cwd=tmp_path, check=True)
    with Image.open(tmp_path / "window.png") as screenshot:
        is_image_color = (np.asarray(screenshot)[..., :3] == pixels[0, 0]).all(axis=-1)
    assert is_image_color.mean() > 0.1
