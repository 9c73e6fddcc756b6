"""The modules that a model was built from, recovered from exporters' records and from the scopes in names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from inspector.base.limits import MAX_NESTING
from inspector.base.names import Names
from inspector.graph.node import Node


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    """Ops of one scope that run one after another. Nothing outside lies between two of them, so they can be one box."""

    name: str
    """The scope's path, with `#2`, `#3`... where the scope is entered again."""
    nodes: tuple[Node, ...]
    children: tuple["Block", ...]
    depth: int
    copy: int = 1
    """Its place among the blocks beside it that have the same ops."""
    copies: int = 1

    def __repr__(self) -> str:
        return f"<Block {self.name!r} of {len(self.nodes)} ops>"


def scope_of(node: Node) -> tuple[str, ...]:
    """The modules around an op, outermost first: the exporter's record, or else its name up to the last `/` or `.`."""
    if node.scope:
        return node.scope[:MAX_NESTING]
    name = node.file_name.partition(";")[0]  # TensorFlow joins the names of fused ops with semicolons
    return tuple(filter(None, name.split("/" if "/" in name else ".")[:-1]))[:MAX_NESTING]


def find_blocks(nodes: Sequence[Node]) -> tuple[Block, ...]:
    """The outermost blocks of ops given in topological order. Each has two ops or more, and none has them all."""
    return _Finder(nodes).blocks(0, len(nodes), level=0, depth=0)


def walk(blocks: Sequence[Block]) -> Iterator[Block]:
    """These blocks and all inside them, each before its children."""
    for block in blocks:
        yield block
        yield from walk(block.children)


class _Finder:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = tuple(nodes)
        self.scopes = _filled([scope_of(node) for node in nodes])
        self.names = Names(separator=" #")

    def blocks(self, start: int, end: int, level: int, depth: int) -> tuple[Block, ...]:
        found, first = [], start
        for part, run in groupby(self.scopes[start:end], lambda scope: scope[level : level + 1]):
            last = first + len(list(run))
            if part and last - first == end - start > 1:
                return self.blocks(start, end, level + 1, depth)
            if part and last - first > 1:
                name = self.names.fresh("/".join(self.scopes[first][: level + 1]))
                children = self.blocks(first, last, level + 1, depth + 1)
                found.append(Block(name, self.nodes[first:last], children, depth))
            first = last
        return _with_repeats(found)


def _filled(scopes: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Give ops that have no scope, such as those that an optimiser added, the one that their neighbours share."""
    scoped = [index for index, scope in enumerate(scopes) if scope]
    for before, after in pairwise(scoped):
        if after - before > 1:
            shared = scopes[before]
            while scopes[after][: len(shared)] != shared:
                shared = shared[:-1]
            scopes[before + 1 : after] = [shared] * (after - before - 1)
    return scopes


def _with_repeats(blocks: list[Block]) -> tuple[Block, ...]:
    alike: dict[tuple[str, ...], list[int]] = {}
    for index, block in enumerate(blocks):
        alike.setdefault(tuple(node.op for node in block.nodes), []).append(index)
    for indices in alike.values():
        if len(indices) > 1:
            for copy, index in enumerate(indices, 1):
                blocks[index] = replace(blocks[index], copy=copy, copies=len(indices))
    return tuple(blocks)
