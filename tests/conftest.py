"""Fixtures that the tests of all packages share."""

import gc
import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import napari_biotensor as bt
from napari_biotensor.gui.controllers.services import get_default_services
from napari_biotensor.transfer.samples import datasets
from tests.support import images, servers
from tests.support.proxy import run_proxy

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def freeze_objects():
    """Exclude what is alive between tests from garbage collections, which napari runs often."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """A temporary home directory, which isolates tests and subprocesses from the user's files."""
    freeze_objects()
    directory = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NAPARI_BIOTENSOR_HOME", str(directory))
        patch.setenv("NAPARI_CONFIG", str(directory / "napari" / "settings.yaml"))
        patch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
        for name in [name for name in os.environ if name.startswith("BIOPB_")]:
            patch.delenv(name)
        yield directory


@pytest.fixture(autouse=True)
def stop_local_server():
    """Stop the bundled server after each test, so that the next does not see its paths."""
    yield
    get_default_services().local_server.stop()


@pytest.fixture
def start_server(tmp_path_factory):
    """A function that starts a real server in this process. Servers stop after the test."""
    with ExitStack() as stack:

        def start_test_server(*locations, **options):
            options.setdefault("state_directory", tmp_path_factory.mktemp("state"))
            return stack.enter_context(servers.run_server(*locations, **options))

        yield start_test_server


@pytest.fixture
def start_remote_server(start_server, tmp_path, monkeypatch):
    """A function that serves a path behind a proxy, and returns the proxy and a client of it.

    It takes the link's Mbit/s and round-trip time. The test gets an empty disk cache.
    """
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path / "home"))
    with ExitStack() as stack:

        def start_proxied_server(path, *network, **options):
            running = start_server(path, register_token=False, **options)
            proxy = stack.enter_context(run_proxy(running.server.link.port, *network))
            monkeypatch.setenv("BIOPB_TENSOR_URL", proxy.url)
            monkeypatch.setenv("BIOPB_TENSOR_TOKEN", servers.TOKEN)
            return proxy, bt.connect(proxy.url)

        yield start_proxied_server


@pytest.fixture(scope="session")
def corpus():
    """The directory of public test files. The test is skipped if it is missing."""
    directory = Path(__file__).parents[2] / "shared" / "corpus"
    if not directory.is_dir():
        pytest.skip("the public test files are not in ../shared/corpus")
    return directory


@pytest.fixture
def shared_samples(tmp_path_factory, worker_id, monkeypatch):
    """Generate each sample once in a test run, because that takes seconds."""
    directory = tmp_path_factory.getbasetemp()
    directory = directory if worker_id == "master" else directory.parent
    monkeypatch.setattr(datasets, "get_cache_directory", lambda: directory)


@pytest.fixture
def plane(tmp_path):
    """A directory with one calibrated image of several chunks, and its pixels."""
    pixels = images.make_noise((700, 900))
    directory = tmp_path / "data"
    images.write_ome_zarr(
        directory / "plane.zarr", pixels, "yx", scale=[0.5, 0.5], chunks=(400, 400)
    )
    return directory, pixels


@pytest.fixture(scope="session")
def plugin(home):
    """Run napari's plugin discovery, with settings that are stored in `home`."""
    from napari.plugins import _initialize_plugins
    from napari.settings import get_plugin_settings, get_settings

    get_settings(home / "napari" / "settings.yaml")
    _initialize_plugins()
    get_plugin_settings(path_dir=home / "napari")


@pytest.fixture
def make_window(plugin, qtbot, monkeypatch, tmp_path):
    """A function that opens a real napari window, with a separate home directory for each test."""
    import napari
    from napari.settings import get_settings

    from tests.support.window import WindowDriver

    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path / "home"))
    freeze_objects()

    def create_window():
        viewer = napari.Viewer()
        viewer.window.resize(1200, 800)
        return WindowDriver(viewer, qtbot)

    yield create_window
    napari.Viewer.close_all()
    get_settings().experimental.async_ = False


@pytest.fixture
def window(make_window):
    """The `WindowDriver` of one napari window."""
    return make_window()


@pytest.fixture
def open_remote_path(window, start_remote_server):
    """A function that opens a path over a link of some Mbit/s and round-trip time.

    It returns the proxy and the layers.
    """

    def open_first_tensor(path, *network, options=""):
        proxy, client = start_remote_server(path, *network)
        link = f"{proxy.url}/{client.tensors()[0].array_id}{options}"
        return proxy, window.viewer.open(link, plugin="napari-biotensor")

    return open_first_tensor
