"""Reading, computing and encoding of the chunks that a ticket addresses."""
