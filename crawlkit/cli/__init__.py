"""The `crawlkit` command line: its options, its commands, and the code that they share."""
