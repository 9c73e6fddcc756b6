"""A tensor of a forward pass, as a picture, a panel and a figure; and the graph coloured by its tensors."""
