"""What every room needs: errors, limits, progress, safe writing and text."""
