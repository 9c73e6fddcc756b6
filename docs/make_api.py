"""Write docs/api.md from the docstrings: `python docs/make_api.py`.

A name appears once it is in the `__all__` of one of MODULES. Signatures are read from the source, so the page is the
same on every version of Python.
"""

import ast
import importlib
import inspect
import re
import textwrap
from pathlib import Path

PAGE = Path(__file__).with_name("api.md")

MODULES = {
    "inspector": (),
    "widgets": (),
    "inspector.examples": (),
    "inspector.edits": (),
    "inspector.oplab": (),
    "inspector.runtimes": (),
    "inspector.schemas": (),
    "inspector.forward.forward_pass": ("ForwardPass",),
    "inspector.forward.statistics": ("Statistics",),
    "inspector.forward.nonfinite": ("NanOrigin",),
    "inspector.comparison.precision.findings": ("Precision", "Damage", "Advice", "Mix"),
    "inspector.runtimes.headroom": ("Headroom",),
    "inspector.drawing.plots": (),
    "inspector.drawing.costs": ("Costs",),
    "inspector.graph.search": ("search",),
    "inspector.formats.onnx": ("bodies", "to_proto"),
    "inspector.formats.caffe": ("parse",),
    "inspector.conversion.builder": ("Builder",),
    "inspector.conversion.to_caffe": (),
    "inspector.conversion.to_onnx": (),
}
"""Each module with its public names, or with none if they are its whole `__all__`."""

HEAD = """\
# API reference

This page is generated from the docstrings by `python docs/make_api.py`. The other pages show these names in use.
"""


def prose(docstring):
    """Markdown, with the examples fenced."""
    return re.sub(r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", inspect.cleandoc(docstring or ""), flags=re.MULTILINE)


def type_text(annotation):
    """Without the quotes around a forward reference."""
    return annotation.value if isinstance(getattr(annotation, "value", None), str) else ast.unparse(annotation)


def signature(name, function, *, is_method=False):
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg) and argument.annotation:
            argument.annotation = ast.Name(type_text(argument.annotation))
    arguments = re.sub(r"(?<=[\w\]])=", " = ", ast.unparse(function.args))
    arguments = re.sub(r"^(self|cls)(, /)?(, )?", "", arguments) if is_method else arguments
    result = f" -> {type_text(function.returns)}" if function.returns and function.name != "__init__" else ""
    return f"{name}({arguments}){result}".replace("room.", "")


def members(body):
    """The text and the docstring of each public field, property and method in a class."""
    for statement, following in zip(body, [*body[1:], None], strict=True):
        if isinstance(statement, ast.FunctionDef):
            decorators = " ".join(map(ast.unparse, statement.decorator_list))
            text = signature(statement.name, statement, is_method=True)
            if "property" in decorators:
                text = text.replace("() ->", ":")
            if not re.search("overload|setter|observe|validate", decorators):
                yield text, ast.get_docstring(statement)
        elif isinstance(statement, ast.AnnAssign | ast.Assign):
            is_documented = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            text = ast.unparse(statement)
            if " = field(" in text or len(text) > 80:
                text = text.partition(" = ")[0]
            yield text, following.value.value if is_documented else None


def entry(name, value):
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(value))).body
    is_class, rows = isinstance(definition, ast.ClassDef), []
    if is_class:
        init = next((each for each in definition.body if getattr(each, "name", "") == "__init__"), None)
        bases = [base.__name__ for base in value.__bases__ if base.__module__.startswith(("inspector", "builtins"))]
        call = signature(name, init, is_method=True) if init else ""
        kind = f"A subclass of `{bases[0]}`." if bases and bases != ["object"] else ""
        for text, docstring in members(definition.body):
            if not text.startswith("_"):
                summary = " ".join(re.sub(r"^>>> .*(\n.+)*", "", docstring or "", flags=re.MULTILINE).split())
                rows.append(f"- `{text}`" + f": {summary}" * bool(summary))
    else:
        call, kind = signature(name, definition), ""
    call = call and f"```text\n{textwrap.fill(call, 110, subsequent_indent='    ', break_long_words=False)}\n```"
    return [f"### `{name}`", call, prose(ast.get_docstring(definition)), kind, "\n".join(rows)]


def page():
    parts, seen = [], set()
    for module_name, names in MODULES.items():
        module = importlib.import_module(module_name)
        parts += [f"## `{module_name}`", prose(module.__doc__).split("\n\n")[0]]
        for name in sorted(names or module.__all__, key=str.lower):
            value = getattr(module, name)
            if (inspect.isfunction(inspect.unwrap(value)) or inspect.isclass(value)) and value not in seen:
                seen.add(value)
                parts += entry(name, value)
        if constants := [f"`{name}`" for name in names or module.__all__ if name.isupper()]:
            parts += ["### Constants", ", ".join(constants)]
    contents = " · ".join(f"[`{name}`](#{name.replace('.', '')})" for name in MODULES)
    return "\n\n".join(filter(None, [HEAD.rstrip(), contents, *parts])) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
