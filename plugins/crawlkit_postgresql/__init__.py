"""PostgreSQL as an output."""
