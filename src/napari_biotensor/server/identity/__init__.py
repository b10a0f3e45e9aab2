"""Which image a file holds, so that stored work stays with that image."""
