"""The core asks a Format, and never which format it is. import-linter checks its imports."""

import ast

from inspector.graph import FORMATS
from tests.manual import ROOT

ROOMS = ["graph/**", "comparison/**", "drawing/**", "conversion"]


def test_the_core_holds_no_name_of_a_format():
    names = {*FORMATS, *(suffix for format in FORMATS.values() for suffix in format.suffixes)}
    sources = [path for room in ROOMS for path in (ROOT / "inspector").glob(f"{room}/*.py")]
    found = [
        f"{path.relative_to(ROOT)}:{node.lineno}: {node.value!r}"
        for path in sources
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Constant) and node.value in names
    ]
    assert len(sources) > 50 and found == []
