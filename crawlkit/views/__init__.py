"""What the reading commands show of a job. They use only `Store`, and never load a spider."""
