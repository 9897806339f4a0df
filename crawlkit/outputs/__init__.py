"""Where items go: one file a format, and the few mechanisms that the formats share."""
