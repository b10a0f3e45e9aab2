"""The order, the rate and the cancellation of chunk transfers."""
