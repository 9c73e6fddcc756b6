"""The teaching notebook's exercises fail as they are set, and pass with the solutions that it gives."""

import re
from pathlib import Path

import nbformat

NOTEBOOK = Path(__file__).parent.parent / "notebooks" / "why-conversions-go-wrong.ipynb"


def test_each_exercise_is_open_until_its_solution_runs(capsys):
    namespace, solved = {"__name__": "__main__"}, 0
    for cell in nbformat.read(NOTEBOOK, as_version=4).cells:
        if cell.cell_type == "code":
            capsys.readouterr()
            exec(cell.source, namespace)
        elif solution := re.search(r"<summary>Solution.*?```python\n(.*?)```", cell.source, re.DOTALL):
            before = capsys.readouterr().out
            assert "Not yet." in before and "Right." not in before
            exec(solution[1], namespace)
            assert set(capsys.readouterr().out.split()) == {"Right."}
            solved += 1
    assert solved == 3
