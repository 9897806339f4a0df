"""Where a job is kept: the store interface, and its LMDB and in-memory forms."""
