"""Two models side by side, with what was added, removed and changed."""
