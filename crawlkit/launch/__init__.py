"""From a spider to a running crawl: finds the job, opens it, and reports the result."""
