"""One file for each command. It defines `main(options)`, which returns the exit code."""
