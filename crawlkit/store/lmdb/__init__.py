"""A job in a folder: its log and its tables, each in an LMDB file."""
