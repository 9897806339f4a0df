"""Writes a spider from the values of one item, for `crawlkit new --example`."""
