"""The exit codes that say how a command's work went. docs/guarantees.md lists them all."""

EXIT_FAILURES = 3  # It ended, but left some of its work undone.
EXIT_OUTAGE = 4
EXIT_HELD = 5
