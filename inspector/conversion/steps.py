"""The record of a conversion: what happened to each op."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from inspector.base.text import bytes_text, count, html_summary
from inspector.conversion.registry import Rule
from inspector.graph import Node, Tensor


class Status(StrEnum):
    """What became of an op, from best to worst."""

    FOLDED = "folded"
    DIRECT = "direct"
    COMPOSED = "composed"
    EMULATED = "emulated"
    BLOCKED = "blocked"
    UNSUPPORTED = "unsupported"
    NO_RULE = "no rule"
    CRASHED = "crashed"

    @property
    def severity(self) -> int:
        return _SEVERITY[self]

    @property
    def converted(self) -> bool:
        return self.severity < Status.BLOCKED.severity

    @property
    def is_blocker(self) -> bool:
        """Whether the op itself is at fault. A blocked op only waits for another."""
        return self.severity > Status.BLOCKED.severity


_SEVERITY = {status: index for index, status in enumerate(Status)}


@dataclass(frozen=True, slots=True)
class Declined:
    """A form that a rule offered, and why it was not used."""

    form: str
    reason: str


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Step:
    index: int
    kind: str
    """`rule`, `finish`, or a pass's own: `expand` (inlining), `fold` (constant folding), `drop` (dead code)."""
    title: str
    status: Status
    consumed: tuple[Node, ...] = ()
    """Nodes of `conversion.prepared`; for `expand`, the node that was replaced."""
    origins: tuple[str, ...] = ()
    """The names of the nodes of `conversion.source` that those are, or came out of."""
    emitted: tuple[Node, ...] = ()
    """Nodes of `conversion.result`."""
    expanded: tuple[Node, ...] = ()
    """For `expand`, the nodes that took the op's place. Some may be expanded in turn."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """For each tensor that the emitted nodes take from earlier steps, the source tensor that it stands for."""
    tensors: Mapping[str, str] = field(default_factory=dict)
    """For each source tensor that the step computes, the tensor of the same shape that it became."""
    constants: Mapping[str, Tensor] = field(default_factory=dict)
    """The source tensors that the rule computed itself, such as prior boxes, and their values."""
    rule: Rule | None = None
    why: str = ""
    """Why it emits what it does, in a sentence or two."""
    repair: str = ""
    """If the target's runtime gets its usual form wrong: what fails, and what is done about it."""
    kept: str = ""
    """In a conversion to a lower precision, why it stays in float32, if it does."""
    declined: tuple[Declined, ...] = ()
    added_bytes: int = 0
    """The size of the constants that it writes, beyond those that it read."""
    expected_error: float = 0.0
    """The relative error that it brings by design, as a lower precision does. Verification allows that much."""
    reason: str = ""
    """Why it failed."""
    way_out: str = ""
    blocked_by: str | None = None

    @property
    def cost(self) -> str:
        return f"{count(len(self.emitted), 'layer')}, {bytes_text(self.added_bytes)} added"

    @property
    def outcome(self) -> str:
        """What came of it, in one line."""
        if not self.status.converted:
            return f"{self.reason} {self.way_out}".strip()
        ops = [node.op for node in self.emitted]
        if self.status is Status.EMULATED:
            return f"{self.cost}. {self.why}"
        emitted = " + ".join(ops[:8]) + " + …" * (len(ops) > 8)
        remark = self.repair or self.kept
        return f"{emitted or 'No op'}. {remark}" if remark else emitted or self.why

    def __repr__(self) -> str:
        return f"<Step {self.index}, {self.title}: {self.status}. {self.outcome}>"

    def _repr_html_(self) -> str:
        rows = [
            ("Status", self.status.value),
            ("Rule", self.rule.name if self.rule else ""),
            ("Why", self.why),
            ("Repair", self.repair),
            ("Emits", "\n".join(f"{node.op} {node.name}" for node in self.emitted[:12])),
            ("Cost", self.cost if self.status is Status.EMULATED else ""),
            ("Expected error", f"{self.expected_error:.2g}" if self.expected_error else ""),
            *(("Turned down", f"{form.form}: {form.reason}") for form in self.declined),
            ("Reason", self.reason),
            ("Way out", self.way_out),
        ]
        return html_summary(f"Step {self.index}: {self.title}", [row for row in rows if row[1]])
