"""The dataset model, the format registry, and the readers and writers."""
