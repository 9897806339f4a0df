"""Finds new selectors after a redesign, from the values that the old ones gave."""
