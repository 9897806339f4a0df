"""Where a job is kept: the storage interfaces, LMDB and memory."""
