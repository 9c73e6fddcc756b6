"""A PyTorch module as side A of a comparison. Nothing else in the project imports torch."""
