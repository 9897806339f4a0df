"""The crawler you can kill."""
