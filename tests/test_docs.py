"""The Python examples and relative links in the README and the docs."""

import re
from pathlib import Path

import pytest

from tests.formats.virtual import test_mosaic
from tests.support import images

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def extract_examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(extract_examples, PAGES)), ids=lambda page: page.name)
def test_python_examples_run_without_error(page, make_window, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    pixels = images.make_noise((3, 32, 32))
    images.write_ome_zarr(tmp_path / "data/nuclei.zarr", pixels, "zyx", scale=[2, 0.5, 0.5])
    monkeypatch.chdir(tmp_path)
    images.write_plate(tmp_path / "screen.zarr", {"B/3/0": pixels}, "zyx")
    images.write_series(tmp_path / "run", pixels[None, None], "img_t{0}_z{2}_c{1}.tif")
    test_mosaic.write_ome_tiff(tmp_path)[0].rename("tiles.ome.tif")
    namespace = {}
    exec("\n".join(extract_examples(page)), namespace)
    array = namespace["levels"][0] if "levels" in namespace else namespace["field"]
    assert array.shape == pixels.shape


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
