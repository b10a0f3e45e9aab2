"""Wire messages, identifiers, encodings and extensions."""
