"""What the reading commands show of a job. They need only a `JobReader`, and load no spider."""
