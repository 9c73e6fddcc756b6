"""A ready rule to edit, for a blocker or a culprit. As given, it converts just what was converted before."""

import re
import textwrap
from collections.abc import Callable
from typing import Any

from inspector.base.errors import InputError
from inspector.base.text import printable, shape_text
from inspector.conversion.conversion import Conversion
from inspector.conversion.copying import standalone_source
from inspector.conversion.steps import Step
from inspector.graph import FORMATS, Graph, Node, Tensor

WIDTH = 96

_ENCLOSING = "register_"


def rule_template(conversion: Conversion, op: Step | Node | str, *, binding: str = "rules = conversion.rules") -> str:
    """Python text that registers a rule for this op: a copy of the rule that it has, or else an outline.

    It runs in a notebook cell, where `binding` sets `rules`, and as a file for `--rules`, where `rules` is given.
    """
    step = _step_of(conversion, op)
    node, rule, graph = step.consumed[0], step.rule, conversion.prepared
    # The driver keeps invalid ops from built-in rules but not from a user's, so a plain copy would convert them.
    is_guarded = any(other.blocking for other in graph.nodes if other.op == node.op)
    name = rule.name if rule and not rule.builtin else _function_name(node, conversion.target.format)
    heading = f"{_comment(_situation(graph, step))}\n{_decorator(conversion, node)}"
    if rule and (again := _offered_before(rule.function)):
        text = again
    elif rule and not (rule.builtin and is_guarded) and (copy := standalone_source(rule.function, name)):
        text = _enclosed(name, f"{copy[0]}\n\n{heading}\n{copy[1]}".lstrip("\n"))
    elif rule and rule.builtin:
        text = f"from inspector import Refusal, Registry\n\n{heading}\n{_wrapper(conversion, node)}"
    else:
        text = f"from inspector import Refusal\n\n{heading}\n{_outline(conversion, node)}"
    header = 'if __name__ == "__main__":  # in a notebook; with --rules FILE, `rules` is given\n'
    # Nothing from the model is in a comment on the first two lines, where Python looks for the file's encoding.
    return f"{header}{textwrap.indent(binding, '    ')}\n\n{text}\n"


def _enclosed(name: str, body: str) -> str:
    """A copied rule's imports and helpers are local to a function, so that no other cell can rebind their names."""
    return f"def {_ENCLOSING}{name}(rules):\n{textwrap.indent(body, '    ')}\n\n{_ENCLOSING}{name}(rules)"


def _offered_before(function: Callable[..., Any]) -> str | None:
    """For a rule that came from `_enclosed`, the whole text as the user has edited it."""
    outer = getattr(function, "__qualname__", "").partition(".<locals>.")[0]
    enclosing = getattr(function, "__globals__", {}).get(outer)
    copy = standalone_source(enclosing, outer) if enclosing and outer.startswith(_ENCLOSING) else None
    if copy and copy[1].startswith(f"def {outer}(rules):"):
        return f"{copy[0]}\n\n{copy[1]}\n\n{outer}(rules)".lstrip("\n")
    return None


def has_template(step: Step) -> bool:
    """Whether a rule deals with this step. The others prepare or finish the model."""
    return step.kind == "rule"


def _step_of(conversion: Conversion, op: Step | Node | str) -> Step:
    if isinstance(op, Step):
        step = op
    else:
        name = op if isinstance(op, str) else op.name
        ruled = (s for s in conversion.steps if has_template(s) and any(node.name == name for node in s.consumed))
        step = next(ruled, None) or conversion.step_of[conversion.source.node(name).name]
    if not has_template(step):
        raise InputError(f"No rule takes part in step {step.index}, {step.title}.")
    return step


def literal(text: str) -> str:
    """Text as a Python string, in double quotes where that needs no escapes."""
    quoted = repr(text)
    return f'"{quoted[1:-1]}"' if quoted.startswith("'") and '"' not in text else quoted


def _comment(lines: list[str]) -> str:
    """Names come from the model, so each line that they might start is a comment too."""
    wrapped = (part for line in lines for part in textwrap.wrap(printable(line), WIDTH, subsequent_indent="  "))
    return "\n".join(f"# {part}" for part in wrapped)


def _situation(graph: Graph, step: Step) -> list[str]:
    node = step.consumed[0]

    def shapes(names: tuple[str, ...]) -> str:
        return ", ".join(shape_text(graph.tensors[name].shape) for name in names if name) or "nothing"

    lines = [f"For the op {node.name!r} ({node.op}), which takes {shapes(node.inputs)} to {shapes(node.outputs)}."]
    if node.attrs:
        lines.append("node.attrs: " + ", ".join(f"{name}={_brief(value)}" for name, value in node.attrs.items()))
    return [*lines, step.reason]


def _brief(value: Any) -> str:
    return textwrap.shorten(f"{value:g}" if isinstance(value, float) else repr(value), 60, placeholder="…")


def _decorator(conversion: Conversion, node: Node) -> str:
    source, to = conversion.source.format, conversion.target.format
    arguments = [literal(node.op), f'to="{to}"']
    if source != FORMATS[to].usual_source:
        arguments.append(f'source="{source}"')
    if node.domain:
        arguments.append(f"domain={literal(node.domain)}")
    return f"@rules.rule({', '.join(arguments)})"


def _function_name(node: Node, to: str) -> str:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|(?<=[A-Za-z])[0-9]+", node.op)
    name = "_".join([*words, "to", to]).lower()
    return name if words else f"op_{name}"


def _wrapper(conversion: Conversion, node: Node) -> str:
    """For a built-in rule whose text cannot stand alone."""
    source, to = conversion.source.format, conversion.target.format
    return f'''def {_function_name(node, to)}(node, b):
    """Leaves the op to the built-in rule."""
    # Deal with your case here, and return its result.
    if node.blocking:
        raise Refusal(node.blocking[0].reason, node.blocking[0].way_out)
    return Registry().find("{source}", node.domain, node.op, "{to}").function(node, b)'''


def _outline(conversion: Conversion, node: Node) -> str:
    """It refuses until it is written: a guess that ran would be a wrong model."""
    graph, to = conversion.prepared, conversion.target.format
    operands = ["x"] if len(node.inputs) == 1 else [f"x{index}" for index in range(len(node.inputs))]
    lines = ['"""Say here why the op becomes what it does: the stepper shows it."""']
    if operands:
        facts = "; ".join(_facts(graph.tensors.get(name)) for name in node.inputs)
        lines.append(f"{'(x,)' if len(operands) == 1 else ', '.join(operands)} = b.inputs(node)  # {facts}")
    if node.weights:
        lines.append(f"weights = b.weights(node)  # {'; '.join(_facts(graph.tensors[n]) for n in node.weights)}")
    if node.problems and (advice := FORMATS[graph.format].unknown_op_advice):
        lines.append(f"# {advice}")
    results = "its result" if len(node.outputs) == 1 else f"a list of its {len(node.outputs)} results"
    lines += [
        f"# In place of the last line, emit what computes the op and return {results}. For example:",
        "#     return " + conversion.target.example.format(operand=operands[0] if operands else "x"),
        f'raise Refusal({literal(f"The rule for {node.op} is not written yet.")}, "Finish it and run it again.")',
    ]
    return f"def {_function_name(node, to)}(node, b):\n" + textwrap.indent("\n".join(lines), "    ")


def _facts(tensor: Tensor | None) -> str:
    if tensor is None:
        return "None"
    return " ".join(printable(f"{'constant ' * tensor.is_constant}{shape_text(tensor.shape)}").split())
