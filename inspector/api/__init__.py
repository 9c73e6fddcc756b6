"""The public functions, which `import inspector` offers."""
