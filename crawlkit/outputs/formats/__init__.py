"""File formats: how items become bytes. A format knows nothing of where its bytes go."""
