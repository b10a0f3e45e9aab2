"""Background tasks and notifications."""
