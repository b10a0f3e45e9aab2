"""Byte ranges, gzip, protobuf fields, and caches of file handles and frames."""
