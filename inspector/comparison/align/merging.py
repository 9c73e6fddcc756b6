"""Undoing pairs that were a coincidence.

Tensors pair by their values on one sample. There, the Max of a Clip that was split in two may already equal the Clip's
result, and on a larger sample it does not. Such a pair is dropped if the ops on both sides of it agree as one group.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from inspector.comparison.comparator import Comparator
from inspector.comparison.execute.runner import Group
from inspector.comparison.numerics.ties import EXACT_TIE
from inspector.comparison.segments import Link, Segment, Sides
from inspector.graph import Graph, Node


def without_false_pairs(comparator: Comparator) -> list[Segment] | None:
    """The segments, merged wherever that clears a fault; or None if it does nowhere."""
    a, b, segments = comparator.a.runner.graph, comparator.graph_b, list(comparator.segments)
    assert b is not None
    around: dict[str, list[Segment]] = defaultdict(list)
    for segment in segments:
        for link in (*segment.feeds, *segment.results):
            around[link.b].append(segment)
    running: dict[int, Sides] = {}
    replaced: dict[Segment, Segment | None] = {}
    for segment, layer in comparator.results.faults():
        inner = (link for link in (*segment.results, *segment.feeds) if link.b in b.producers)
        for link in (link for link in inner if link.b not in b.outputs):
            group = list(dict.fromkeys(around[link.b]))
            if segment not in group or not replaced.keys().isdisjoint(group) or not _is_doubtful(group, layer.sample):
                continue
            sample, merged = comparator.samples[layer.sample], _merged(a, b, group, link)
            sides = running[layer.sample] = running.get(layer.sample) or comparator.start(sample, accumulates=False)
            outcomes = (outcome for *_, outcome in merged.trial(sides).layers(merged, sample)) if merged.results else ()
            # Among more ops, an exact tie could pass for one that rounding decided.
            if merged.results and all(x.ok and not (x.flipped and layer.note == EXACT_TIE) for x in outcomes):
                replaced |= dict.fromkeys(group[:-1]) | {group[-1]: merged}
    comparator.release()
    return [kept for segment in segments if (kept := replaced.get(segment, segment))] if replaced else None


def _is_doubtful(group: Sequence[Segment], sample: int) -> bool:
    """Whether one side has ops there that the other lacks, or other ops that agreed on the sample that paired them."""
    if any(node.traits.quantizing for segment in group for node in segment.b):
        return False
    is_uneven = any([n.traits.family for n in s.a] != [n.traits.family for n in s.b] for s in group)
    return len(group) > 1 and (any(not (segment.a and segment.b) for segment in group) or (is_uneven and sample > 0))


def _merged(a: Graph, b: Graph, group: Sequence[Segment], dropped: Link) -> Segment:
    def ordered(graph: Graph, nodes: Iterable[Node]) -> Group:
        return tuple(sorted(set(nodes), key=lambda node: graph.order[node.name]))

    ours = ordered(a, (node for segment in group for node in segment.a))
    theirs = ordered(b, (node for segment in group for node in segment.b))
    written = {name for node in theirs for name in node.writes}
    feeds = tuple(dict.fromkeys(link for segment in group for link in segment.feeds if link.b not in written))
    results = tuple(link for segment in group for link in segment.results if link.b != dropped.b)
    names_a, names_b = (tuple(node.name for node in nodes) for nodes in (ours, theirs))
    return Segment(ours, theirs, feeds, results, names_a or group[-1].names_a, names_b or group[-1].names_b)
