"""Finding which tensor of one side stands for which of the other: by provenance, names, structure or values."""
