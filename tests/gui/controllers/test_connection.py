"""Connection errors and automatic reconnection."""

from tests.support import servers


def test_errors_are_shown_in_the_dock_and_reconnection_is_automatic(
    window, data_directory, tmp_path
):
    window.enter_address("ftp://lab")
    window.wait_for_notification("not a valid link")
    with servers.ServerProcess(data_directory, "--state-dir", tmp_path / "state") as server:
        server.kill()
        window.enter_address(server.url)
        error_frame = window.wait_for_notification("No image server answers")
        server.start()
        window.click_button(error_frame.buttons["Retry"])
        window.wait_for_row("well 2.npy")

        server.kill()
        window.wait_for_notification("Reconnecting")
        (data_directory / "well 2.npy").rename(data_directory / "new.npy")
        server.start()
        window.wait_for_row("new.npy")
        window.wait_until(lambda: not window.get_notification_texts())
