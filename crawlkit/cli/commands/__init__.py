"""One file for each command. It defines the command's `Options`, and `main(options)`."""
