"""Prompts that precede opening a link."""

from tests.support import images


def test_non_resident_and_unresolved_sources_open_only_after_confirmation(window, upstream):
    pixels = images.make_noise((20, 20))
    upstream.add_tensor("remote", pixels, "yx", resident=False)
    upstream.add_tensor("cloud", pixels, "yx")
    upstream.unresolved_ids.add("cloud")
    window.enter_address(upstream.url)

    window.click_row("remote", double_click=True)
    prompt = window.wait_for_notification("not stored on the server")
    assert upstream.count_requests("chunk") == 0
    window.click_button(prompt.buttons["Open"])
    window.wait_for_layers(1)

    window.click_row("cloud", double_click=True)
    prompt = window.wait_for_notification("in the cloud")
    assert upstream.unresolved_ids
    window.click_button(prompt.buttons["Download"])
    window.wait_until(lambda: "local" in window.get_badges("cloud"))
