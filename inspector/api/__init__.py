"""What joins the rooms for a user. `import inspector` offers these names."""
