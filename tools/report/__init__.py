"""What `npuc profile` shows: its figures and findings, for the terminal and as a page."""
