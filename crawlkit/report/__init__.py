"""The HTML report: one pass over a run gathers figures of bounded size, and a page shows them."""
