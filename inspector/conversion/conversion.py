"""The outcome of converting a model."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from inspector.base.errors import BlockedError, VerificationError
from inspector.base.files import PathLike
from inspector.base.text import count, html_summary
from inspector.conversion.cuts import Cut, cut_without
from inspector.conversion.registry import Registry
from inspector.conversion.steps import Status, Step
from inspector.conversion.target import Target
from inspector.graph import Graph


@dataclass(frozen=True, eq=False, repr=False)
class Conversion:
    source: Graph
    """The model as it was given, with its input axes made fixed or dynamic for the target."""
    prepared: Graph
    """The source after the target's passes, such as inlining. Names that both have mean the same thing."""
    result: Graph
    """The converted model. With blockers it is partial: they leave extra outputs before them, and inputs after."""
    target: Target
    rules: Registry
    steps: tuple[Step, ...]
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The defaults for `save`. A view puts the inputs and options of its own comparison here."""

    @cached_property
    def blockers(self) -> tuple[Step, ...]:
        """The step of every op that could not be converted, each with its `reason` and `way_out`."""
        return tuple(step for step in self.steps if step.status.is_blocker)

    @cached_property
    def repairs(self) -> tuple[Step, ...]:
        """The steps that work around a fault of the target's runtime, each with its `repair`."""
        return tuple(step for step in self.steps if step.repair)

    @cached_property
    def cut(self) -> Cut | None:
        """Where to cut the source so that the blockers are left outside, if there are any and a part remains."""
        blockers = {self.source.by_name[step.origins[0]] for step in self.blockers}
        return cut_without(self.source, blockers, self._reshaped()) if blockers else None

    def _reshaped(self) -> set[str]:
        """The source's tensors that the target holds in another shape, and so cannot give as outputs."""
        names = (pair for step in self.steps for pair in step.tensors.items() if pair[0] in self.source.producers)
        pairs = ((self.source.tensors[theirs], self.result.tensors[ours]) for theirs, ours in names)
        return {a.name for a, b in pairs if a.is_fixed and b.is_fixed and a.dims != b.dims}

    @property
    def ok(self) -> bool:
        return not self.blockers

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.source.notes, *self.result.notes)))

    @cached_property
    def step_of(self) -> Mapping[str, Step]:
        """For each source op, the step that dealt with it. For an expanded op: the worst failure inside, if any."""
        found: dict[str, Step] = {}
        for step in self.steps:
            for name in step.origins:
                known = found.setdefault(name, step)
                if not step.status.converted and step.status.severity > known.status.severity:
                    found[name] = step
        return found

    @cached_property
    def status(self) -> Mapping[str, Status]:
        """Each source op's status. One that was fused into the op before it counts as folded."""
        return {node.name: self._status(node.name) for node in self.source.nodes}

    def _status(self, name: str) -> Status:
        step = self.step_of[name]
        return Status.FOLDED if step.status.converted and name != step.origins[0] else step.status

    @property
    def summary(self) -> str:
        """How many ops have each status."""
        tally = Counter(self.status.values())
        return ", ".join(f"{tally[status]:,} {status}" for status in Status if tally[status]) or "no ops"

    @property
    def repair_lines(self) -> list[str]:
        """One line for each kind of repair, with the ops that got it."""
        ops: dict[str, list[str]] = {}
        for step in self.repairs:
            ops.setdefault(step.repair, []).append(step.title)
        return [f"{first}{f' and {len(rest):,} more' * bool(rest)}: {why}" for why, (first, *rest) in ops.items()]

    def check_complete(self) -> None:
        """Raise unless the result is a whole model, with weights."""
        if self.blockers:
            lines = "".join(f"\n  {step.title}: {step.outcome}" for step in self.blockers)
            lines += f"\n{self.cut}" if self.cut else ""
            blockers = count(len(self.blockers), "blocker")
            raise BlockedError(f"{self.source.title} cannot be converted to {self.target.name}; {blockers}:{lines}")
        self.source.check_usable()

    def save(self, path: PathLike, *, verify: bool = True, force: bool = False, **settings: Any) -> str:
        """Write the converted model, read it back, compare it layer by layer, and only then put it in place.

        Returns what the comparison found. It takes `inputs`, `tolerance`, `runtimes` and `seed`, as `compare` does.
        `force` replaces a weights file that belongs to another model. Raises BlockedError or VerificationError, and
        then leaves earlier files as they were. What the target's runtime gets wrong is repaired first, as by `repair`.
        """
        from inspector.api.converting import save_conversion

        return save_conversion(self, path, verify, force, settings)[1]

    def with_result(self, written: Graph) -> Self:
        """This conversion, with the steps pointing at `written`: the result as it was read back from its files."""
        written = written.refreshed
        if differing := self.result.by_name.keys() ^ written.by_name.keys():
            raise VerificationError(f"{written.title} does not read back as written: see the op {min(differing)!r}.")
        names = {name: name for name in written.tensors}
        for node in self.result.nodes:
            names.update(zip(node.outputs, written.by_name[node.name].outputs, strict=False))
        steps = tuple(
            replace(
                step,
                emitted=tuple(written.by_name[node.name] for node in step.emitted),
                inputs={names.get(ours, ours): theirs for ours, theirs in step.inputs.items()},
                tensors={theirs: names.get(ours, ours) for theirs, ours in step.tensors.items()},
            )
            for step in self.steps
        )
        return replace(self, result=written, steps=steps)

    def to_dict(self) -> dict[str, Any]:
        """Every op's status and every blocker, ready for JSON."""
        ops = [
            {
                "name": node.name,
                "op": node.op,
                "status": self.status[node.name].value,
                "step": self.step_of[node.name].index,
                "detail": self.detail(node.name),
            }
            for node in self.source.nodes
        ]
        blockers = [
            {
                "name": step.origins[0],
                "op": step.consumed[0].op,
                "status": step.status.value,
                "reason": step.reason,
                "way_out": step.way_out,
            }
            for step in self.blockers
        ]
        notes = [*self.notes, *map(str, self.source.problems)]
        if runtime := self.target.runtime:
            notes.append(
                f"A status runs nothing, so it allows only for the known faults of {runtime}. "
                "`convert` tries the file on that runtime where it is installed, and repairs or refuses what fails."
            )
        cut = self.cut and asdict(self.cut)
        return {"ok": self.ok, "target": self.target.name, "ops": ops, "blockers": blockers, "cut": cut, "notes": notes}

    def detail(self, name: str) -> str:
        """What came of a source op, in one line."""
        step = self.step_of[name]
        if self.status[name] is Status.FOLDED and (step.kind != "rule" or name != step.origins[0]):
            return f"by step {step.index}, {step.title}"
        return step.outcome

    def __repr__(self) -> str:
        return f"<Conversion of {self.source.title!r} to {self.target.name}: {self.summary}>"

    def _repr_html_(self) -> str:
        rows = [
            ("Ops", self.summary),
            ("Result", f"{count(len(self.result.nodes), 'op')} in {count(len(self.steps), 'step')}"),
            *(("Repair", line) for line in self.repair_lines),
            *(("Note", note) for note in self.notes),
            *(("Blocker", f"{step.title}: {step.outcome}") for step in self.blockers[:20]),
            *([("Cut", self.cut)] if self.cut else []),
        ]
        verdict = count(len(self.blockers), "blocker") if self.blockers else "no blockers"
        return html_summary(f"{self.source.title} to {self.target.name}: {verdict}", rows)
