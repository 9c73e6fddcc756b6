"""Sizes past which input is refused. All are far above real use; docs/limits.md lists them."""

MAX_NESTING = 64
"""Depth of blocks in a prototxt, and of subgraphs and function calls together in ONNX."""

MAX_SUBGRAPH_NESTING = 30
"""Depth of subgraphs alone. Protobuf parses little more."""

MAX_NODES = 1_000_000
"""Ops in a model, counted after its functions are inlined."""

MAX_RANK = 32
"""Axes of a tensor."""

MAX_ELEMENTS = 2**33
"""Elements of one tensor."""

MAX_GENERATED_BYTES = 2**29
"""Bytes that constant folding, or emulation, may add to one model beyond what its files hold."""

MAX_SEEDED_BYTES = 2**31
"""Bytes of one input that is generated from a seed."""

MAX_REDUCTION_SECONDS = 180.0
"""For reducing a converted model that fails as a whole. Some toolchains take a minute to build each part."""

MAX_REPAIR_SECONDS = 300.0
"""For trying other forms of the ops that a target's runtime gets wrong."""
