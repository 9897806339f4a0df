"""MongoDB as an output."""
