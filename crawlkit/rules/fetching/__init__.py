"""Which requests enter the frontier, and what follows a redirect or a failed attempt."""
