"""Write: how a request ends, and the one result that it leaves for its run."""
