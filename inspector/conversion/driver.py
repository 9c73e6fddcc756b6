"""Runs a target's passes and then each op's rule, keeps going after a refusal, and records the steps."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from inspector.base import limits
from inspector.base.errors import InputError, Objection, failing_line
from inspector.base.progress import track
from inspector.base.text import bytes_text
from inspector.conversion.builder import Draft, is_scratch
from inspector.conversion.conversion import Conversion
from inspector.conversion.naming import Namer
from inspector.conversion.preparation import Preparation
from inspector.conversion.registry import Refusal, Registry, Rule
from inspector.conversion.steps import Status, Step
from inspector.conversion.target import Target, find_target
from inspector.graph import FORMATS, Graph, Node, Tensor

_WRITE_A_RULE = "Write a rule for it, or cut the model before it."
_FIX_THE_FILE = "Change it in the file, or cut the model before it."


def convert(graph: Graph, to: str | Target, rules: Registry | None = None) -> Conversion:
    """Convert as much of the graph as can be converted. What cannot is listed in the result's `blockers`."""
    target = find_target(to)
    if not graph.outputs:
        graph.check_usable()
    source = target.shaped(FORMATS[graph.format].upgraded(graph))
    conversion = _Driver(source, target, Registry() if rules is None else rules).run()
    while revised := conversion.target.revised(conversion.result, conversion.steps):
        conversion = _Driver(source, revised, conversion.rules).run()
    return conversion.target.finished(conversion)


class _Driver:
    def __init__(self, source: Graph, target: Target, rules: Registry) -> None:
        self.source, self.given_rules, self.rules = source, rules, rules.over(target.rules)
        self.preparation = work = Preparation(source, target, self.rules)
        for run_pass in target.passes:
            run_pass(work)
        self.graph, self.steps, self.target = work.graph, work.steps, work.target
        self.builder = self.target.builder(self.graph, self.rules)
        self.namer = Namer(source, self.graph, reserved=self.builder.outputs if self.target.outputs_are_layers else ())
        self.nodes: list[Node] = []
        self.tensors: dict[str, Tensor] = {}
        self.notes: list[str] = []
        self.failed_results: list[str] = []
        self.shapeless: dict[str, str] = {}
        """Tensors whose shapes are unknown because of a blocker, with that blocker's name."""
        self.unfolded: set[str] = set()
        """Those of them that would have been folded, had the shapes been known: the results of Shape chains."""
        self.has_fixed_inputs = all(self.graph.tensors[name].is_fixed for name in self.graph.inputs)
        self.added_bytes = 0
        for name in self.graph.inputs:
            self.builder.values[name] = self.tensors[name] = self.builder.declare(self.graph.tensors[name])

    def run(self) -> Conversion:
        done: set[Node] = set()
        for node in track(self.preparation.pending, f"Converting to {self.target.name}"):
            if node not in done:
                self.steps.append(self._convert(node))
                done.update(self.steps[-1].consumed)
        result = replace(self._finish(), basis=None)
        return Conversion(self.source, self.graph, result, self.target, self.given_rules, tuple(self.steps))

    def _convert(self, node: Node) -> Step:
        self.builder.draft = draft = Draft()
        rule = self.rules.find(self.graph.format, node.domain, node.op, self.target.format)
        if rule and rule.builtin and rule.key.op == node.op and node.traits.scripted:
            rule = None  # Ours is only for the scripts that the reader has recognised.
        # A user's rule is trusted to deal with whatever the reader could not.
        if node.blocking and (rule is None or rule.builtin):
            reasons = " ".join(problem.reason for problem in node.blocking)
            ways_out = " ".join(problem.way_out for problem in node.blocking).strip() or _FIX_THE_FILE
            return self._fail(node, rule, Status.UNSUPPORTED if rule else Status.NO_RULE, reasons, ways_out)
        if (blocker := self._blocked_by(node)) and (rule or self._would_fold(node)):
            reason = f"Its input's shape depends on {blocker!r}, which could not be converted."
            return self._fail(node, rule, Status.BLOCKED, reason, f"Deal with {blocker!r} first.", blocker)
        if rule is None:
            op = f"{node.op} of the domain {node.domain}" if node.domain else node.op
            return self._fail(node, rule, Status.NO_RULE, f"No rule converts {op} to {self.target.name}.")
        try:
            values = self.builder.apply(node)
            return self._commit(node, rule, draft, values)
        except (Objection, InputError) as error:
            return self._fail(node, rule, Status.UNSUPPORTED, *self._explained(node, error))
        except Exception as error:
            way_out = "Please report this; meanwhile, write a rule for it." if rule.builtin else "Correct the rule."
            return self._fail(node, rule, Status.CRASHED, _crash_text(rule, error), way_out)

    def _explained(self, node: Node, error: Objection | InputError) -> tuple[str, str]:
        """The reason and the way out. An op whose settings are among missing weights looks data-dependent to a rule."""
        tensors, problems = self.graph.tensors, self.source.blocking
        if problems and all(tensors[name].is_fixed for name in node.reads):
            lacking = [repr(name) for name in node.inputs if name and _is_missing_setting(tensors[name])]
            if lacking and not all(tensors[name].is_fixed for name in node.writes):
                reason = f"The shape of its result cannot be inferred without the values of {' and '.join(lacking)}."
                return f"{reason} {problems[0].reason}", problems[0].way_out
        if isinstance(error, Objection):
            return error.reason, error.way_out
        text = str(error)
        way_out = next((one.way_out for one in problems if one.way_out and text.endswith(str(one))), "")
        return text.removesuffix(way_out).strip(), way_out

    def _commit(self, node: Node, rule: Rule, draft: Draft, values: dict[str, Tensor]) -> Step:
        consumed = (node, *draft.fused)
        status = Status.EMULATED if draft.emulations else _status_by_count(len(draft.nodes))
        main = draft.main_node
        results, copies = self._results(values)
        added = self._count_added_bytes(consumed, draft)
        # If the rule emitted nothing, the copy of an output takes the op's name.
        emitted, tensors = self._emit(draft, node.name, results, main or draft.main_node)
        values = {name: tensors.get(value.name, value) for name, value in values.items()}
        self.builder.values.update(values)
        why = " ".join(dict.fromkeys((*(draft.why or [rule.summary]), *draft.emulations))).strip()
        return self._step(
            consumed,
            status,
            rule,
            emitted=emitted,
            inputs=dict(draft.inputs),
            tensors={name: value.name for name, value in values.items() if not value.is_constant} | copies,
            constants={name: value for name, value in values.items() if value.is_constant},
            why=why,
            repair=" ".join(draft.repairs),
            added_bytes=added,
            expected_error=max(draft.expected_errors, default=0.0),
        )

    def _results(self, values: dict[str, Tensor]) -> tuple[dict[str, str], dict[str, str]]:
        """Which scratch tensor takes which source name, and the outputs of the model that had to be copied for that."""
        results: dict[str, str] = {}
        copies = {}
        for name, value in values.items():
            is_new = is_scratch(value.name) and not value.is_constant and value.name not in results
            if name in self.builder.outputs and (not is_new or self.builder.needs_copy(name)):
                results[self.builder.copy(value).name] = copies[name] = name
            elif is_new:
                results[value.name] = name
        return results, copies

    def _count_added_bytes(self, consumed: tuple[Node, ...], draft: Draft) -> int:
        """The bytes of constants that the step adds. A small file must not grow into gigabytes."""
        read = (self.graph.tensors[name] for node in consumed for name in node.reads)
        added = sum(t.nbytes for t in draft.tensors if t.is_constant) - sum(t.nbytes for t in read if t.is_constant)
        if self.added_bytes + added > limits.MAX_GENERATED_BYTES:
            raise Refusal(
                f"Its tables take {bytes_text(added)}, which brings the model past the limit of "
                f"{bytes_text(limits.MAX_GENERATED_BYTES)} of added constants.",
                "Use a smaller input, or a target that has the op.",
            )
        self.added_bytes += max(added, 0)
        return max(added, 0)

    def _emit(
        self, draft: Draft, stem: str, results: dict[str, str], main: str | None
    ) -> tuple[tuple[Node, ...], dict[str, Tensor]]:
        nodes, tensors = self.namer.rename(draft, stem, results, main)
        self.nodes += nodes
        self.notes += draft.notes
        self.tensors.update({tensor.name: tensor for tensor in tensors.values()})
        return tuple(nodes), tensors

    def _blocked_by(self, node: Node) -> str | None:
        return next((self.shapeless[name] for name in node.reads if name in self.shapeless), None)

    def _would_fold(self, node: Node) -> bool:
        is_known = (name in self.unfolded or self.graph.tensors[name].is_constant for name in node.reads)
        return not node.domain and (node.traits.reads_shape or all(is_known))

    def _is_shapeless(self, tensor: Tensor) -> bool:
        """Where the inputs have dynamic axes, an unknown size is ordinary; only an unknown rank stops a rule."""
        return tensor.shape is None or (self.has_fixed_inputs and not tensor.is_fixed)

    def _fail(
        self, node: Node, rule: Rule | None, status: Status, reason: str, way_out: str = "", blocker: str | None = None
    ) -> Step:
        """The op's results become placeholder inputs, so that the ops after it are still tried."""
        if blocker and self._would_fold(node):
            self.unfolded.update(node.writes)
        for name in node.writes:
            tensor = self.graph.tensors[name]
            if name in self.unfolded or self._is_shapeless(tensor):
                self.shapeless[name] = blocker or node.name
            self.builder.values[name] = self.tensors[name] = self.builder.declare(tensor)
            self.failed_results.append(name)
        return self._step((node,), status, rule, reason=reason, way_out=way_out or _WRITE_A_RULE, blocked_by=blocker)

    def _step(self, consumed: tuple[Node, ...], status: Status, rule: Rule | None, **fields: Any) -> Step:
        origins = self.preparation.origins(consumed)
        title = " + ".join(f"{node.name} ({node.op})" for node in consumed)
        if origins[0] != consumed[0].name:
            title += f" in {origins[0]}"
        declined = tuple(dict.fromkeys(self.builder.draft.declined))
        return Step(len(self.steps), "rule", title, status, consumed, origins, rule=rule, declined=declined, **fields)

    def _write_constant(self, name: str) -> bool:
        """Emit an output that is a constant. If the target cannot hold it, the op that gives it is a blocker."""
        self.builder.draft = draft = Draft()
        try:
            copy = self.builder.copy(replace(self.graph.tensors[name], name=""))
        except Refusal as refusal:
            if (node := self.graph.producers.get(name)) is None:
                raise InputError(f"{self.source.title}: the output {name!r} cannot be written. {refusal}") from refusal
            self.steps.append(self._fail(node, None, Status.UNSUPPORTED, refusal.reason, refusal.way_out))
            return False
        draft.names.append((draft.nodes[-1].name, name))
        self._emit(draft, "output", {copy.name: name}, None)
        return True

    def _finish(self) -> Graph:
        """Write the outputs that no rule computed, then let the format complete the model."""
        unwritten = (name for name in self.graph.outputs if name not in self.builder.values)
        constant = [name for name in unwritten if self.graph.tensors[name].is_constant]
        written = [name for name in constant if self._write_constant(name)]
        result = self.builder.finish(self._emitted_graph())
        self.steps = [_as_finished(step, result) for step in self.steps]
        recorded = {node for step in self.steps for node in step.emitted}
        if added := tuple(node for node in result.nodes if node not in recorded):
            self.steps.append(self._finishing_step(added, written))
        return replace(result, notes=tuple(dict.fromkeys((*result.notes, *self.notes))))

    def _emitted_graph(self) -> Graph:
        """All that was emitted. What a failed op would have read is a further output, and what it writes an input."""
        read, failed_results = {name for node in self.nodes for name in node.reads}, set(self.failed_results)
        inputs = (*self.graph.inputs, *(name for name in self.failed_results if name in read))
        failed = (node for step in self.steps if not step.status.converted for node in step.consumed)
        operands = (self.builder.values.get(name) for node in failed for name in node.reads)
        dangling = (value.name for value in operands if value and not value.is_constant and value.name not in read)
        outputs = tuple(name for name in dict.fromkeys((*self.graph.outputs, *dangling)) if name not in failed_results)
        tensors = {name: tensor for name, tensor in self.tensors.items() if name not in failed_results or name in read}
        nodes = tuple(self.nodes)
        return Graph(self.target.format, self.source.name, nodes, tensors, inputs, outputs, self.graph.sizes)

    def _finishing_step(self, added: tuple[Node, ...], constant_outputs: list[str]) -> Step:
        own = {name for node in added for name in node.writes}
        sources = {value.name: name for name, value in self.builder.values.items() if value.name not in own}
        return Step(
            len(self.steps),
            "finish",
            "Finish the outputs",
            Status.COMPOSED,
            emitted=added,
            inputs={name: sources[name] for node in added for name in node.inputs if name in sources},
            tensors={name: name for name in constant_outputs},
            why="These ops give the converted model exactly the outputs that the source has.",
        )


def _as_finished(step: Step, result: Graph) -> Step:
    """The step with the nodes of the finished model, which may have dropped those that nothing reads."""
    emitted = tuple(result.by_name[node.name] for node in step.emitted if node.name in result.by_name)
    tensors = {theirs: ours for theirs, ours in step.tensors.items() if ours in result.tensors}
    status, why = step.status, step.why
    if step.emitted and not emitted:
        status, why = Status.FOLDED, "The ops that read its result no longer need it, so it is dropped."
    elif status is Status.COMPOSED:
        status = _status_by_count(len(emitted))
    return replace(step, emitted=emitted, tensors=tensors, status=status, why=why)


def _is_missing_setting(tensor: Tensor) -> bool:
    """Whether it is a constant as short as a shape or its pads, whose values cannot be had."""
    if not tensor.is_constant or len(tensor.dims) > 1 or tensor.size > 2 * limits.MAX_RANK:
        return False
    try:
        tensor.read()
    except InputError:
        return True
    return False


def _status_by_count(emitted: int) -> Status:
    return (Status.FOLDED, Status.DIRECT, Status.COMPOSED)[min(emitted, 2)]


def _crash_text(rule: Rule, error: Exception) -> str:
    code = getattr(rule.function, "__code__", None)
    line = code and failing_line(error, code.co_filename)
    place = f" at line {line} of {Path(code.co_filename).name}" if code and line else ""
    return f"The rule {rule.name} failed{place}: {type(error).__name__}: {str(error).rstrip('.')}."
