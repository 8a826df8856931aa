"""One HTML page that compares translation runs."""
