"""What the reading commands show of a job. They use only `JobReader`, and never load a spider."""
