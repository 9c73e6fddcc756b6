"""The lesson's exercises fail as they are set and on near misses, and pass with the solutions that it gives."""

import re
from pathlib import Path

import nbformat
import pytest

NOTEBOOK = Path(__file__).parent.parent / "notebooks" / "why-conversions-go-wrong.ipynb"

NEAR_MISSES = {
    "def caffe_size": [("pad and ", ""), (">= size", "> size")],
    "def batch_norm": [
        ("1 / factor[0] if", "1 / 1000 if"),
        (" if factor[0] else 0", ""),
        ('node.attrs.get("eps", 1e-5)', "1e-5"),
    ],
    "def add_constant": [("len(x.shape) - axes", "4 - axes"), ("num_axes=axes", "num_axes=min(axes, 2)")],
}


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_each_exercise_is_open_until_its_solution_runs(capsys):
    namespace, solved = {"__name__": "__main__"}, 0
    for cell in nbformat.read(NOTEBOOK, as_version=4).cells:
        if cell.cell_type == "code":
            capsys.readouterr()
            exec(cell.source, namespace)
        elif solution := re.search(r"<summary>Solution.*?```python\n(.*?)```", cell.source, re.DOTALL):
            before = capsys.readouterr().out
            assert "Not yet." in before and "Right." not in before
            for right, wrong in next(misses for name, misses in NEAR_MISSES.items() if name in solution[1]):
                exec(solution[1].replace(right, wrong), namespace)
                assert "Not yet." in capsys.readouterr().out, wrong
            exec(solution[1], namespace)
            assert set(capsys.readouterr().out.split()) == {"Right."}
            solved += 1
    assert solved == 3
