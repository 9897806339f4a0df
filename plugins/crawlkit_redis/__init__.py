"""Redis as an output (a list of items) and as the home of a job that several workers share."""
