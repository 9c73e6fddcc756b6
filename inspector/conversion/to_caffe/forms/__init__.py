"""Ways of saying common things in Caffe layers. Rules, ours and users', are built from these.

Each function takes the builder first, and tries its alternatives best first. Operands may be constants; when all are,
the result is a constant too and nothing is emitted.
"""
