"""One file an actor, and the wiring that joins them."""
