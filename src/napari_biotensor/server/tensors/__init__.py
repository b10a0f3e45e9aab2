"""Content versions, chunk reads and computed levels."""
