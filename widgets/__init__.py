"""Views for Jupyter. They display what `inspector` works out."""
