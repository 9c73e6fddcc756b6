"""How far apart two tensors are, and how far rounding alone may put them."""
