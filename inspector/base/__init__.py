"""What every package needs: errors, limits, progress, safe writing and text."""
