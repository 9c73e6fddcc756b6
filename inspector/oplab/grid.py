"""Every combination of some choices, as cases."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from inspector.base.errors import InputError
from inspector.base.files import PathLike
from inspector.base.text import count
from inspector.conversion import Registry
from inspector.oplab.archive import export, read_cases
from inspector.oplab.case import Case, CheckOptions, checked_tolerance
from inspector.oplab.checking import GridRunner, Runtimes, Targets, listed
from inspector.oplab.known import Known
from inspector.oplab.results import Results
from inspector.schemas import Schema

Choices = Mapping[str, Any]

MAX_CASES = 100_000


class Suite:
    """Some cases, to run, to export or to turn into tests."""

    def __init__(self, title: str, cases: Iterable[Case]) -> None:
        self.title, self.cases = title, tuple(cases)

    def run(
        self,
        targets: Targets = None,
        runtimes: Runtimes = None,
        *,
        rules: Registry | None = None,
        gradients: bool = False,
    ) -> Results:
        """Run each case on each runtime, as it is and converted to each target.

        `targets` defaults to the other format's (`caffe` or `onnx`), and may be "all" that keep float32.
        `runtimes` defaults to every such one. `gradients` also checks the backward pass of conversions to Caffe.
        """
        return GridRunner.of(targets, runtimes, rules, gradients).run(self.title, self.cases)

    def as_tests(
        self,
        targets: Targets = None,
        runtimes: Runtimes = None,
        *,
        rules: Registry | None = None,
        gradients: bool = False,
    ) -> Callable[..., None]:
        """A pytest function with a test for each case: write `test_pooling = grid.as_tests()`."""
        from inspector.oplab.testing import as_tests

        return as_tests(self.cases, GridRunner.of(targets, runtimes, rules, gradients))

    def export(self, path: PathLike, target: Targets = None, *, rules: Registry | None = None) -> Path:
        """Write a zip in the layout of ONNX's backend tests, with each case's Caffe files. `oplab.load` reads it."""
        return export(self.cases, Path(path), GridRunner.of(target, None, rules))

    def __iter__(self) -> Iterator[Case]:
        return iter(self.cases)

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, index: int) -> Case:
        return self.cases[index]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.title}: {count(len(self), 'case')}>"


def load(path: PathLike) -> Suite:
    """The cases of a zip from `Grid.export`, or of any zip of ONNX backend tests.

    Running them converts each case anew and runs its saved files too. All are compared with the outputs in the zip.
    """
    return Suite(Path(path).name, read_cases(Path(path)))


class Grid(Suite):
    """One op in every combination of some choices.

    Each dictionary maps the keywords of `build` to a list of choices; anything but a list is a single choice, and
    None leaves the keyword out. Under a key such as "X, perm", each choice is a tuple that sets those together.
    Further keywords are choices for every dictionary.

    Outputs are compared with `expect`, a NumPy function of the inputs in order and the attributes by name, or else
    with the op run on a reference runtime.
    `ignore` names outputs to leave out. `tolerance` is relative to an output's largest magnitude: one
    number, or one for each element type.

    >>> Grid("Softmax", {"input": [(2, 3), (2, 3, 4)], "axis": [0, -1]}, opset=[11, 13])
    <Grid of Softmax: 8 cases>
    """

    def __init__(
        self,
        op: str | Schema,
        /,
        *tables: Choices | Sequence[Choices],
        expect: Callable[..., Any] | None = None,
        ignore: str | Sequence[str] = (),
        tolerance: float | Mapping[str, float] | None = None,
        known: Known | Sequence[Known] = (),
        seed: int = 0,
        **shared: Any,
    ) -> None:
        options = CheckOptions(expect, listed(ignore), checked_tolerance(tolerance), listed(known), seed)
        dictionaries = [table for given in tables for table in listed(given)] or [{}]
        if not all(isinstance(table, Mapping) for table in dictionaries):
            raise InputError("A grid takes dictionaries of choices, as in Grid('Relu', {'X': [(2,), (2, 3)]}).")
        combinations = [choices for table in dictionaries for choices in expand(table, shared)]
        cases = {case.code: case for case in (Case.of(op, choices, options) for choices in combinations)}
        super().__init__(next(iter(cases.values())).op, cases.values())
        for failure in options.known:
            if not any(failure in case.known for case in self.cases):
                raise InputError(f"{self.title}: the known failure {failure.reason!r} covers no case of this grid.")


def expand(table: Choices, shared: Choices) -> Iterator[dict[str, Any]]:
    """Every combination, with the last key changing fastest. A name in `table` wins over one in `shared`."""
    own = {name for key in table for name in _names(key)}
    merged = {**table, **{name: choices for name, choices in shared.items() if name not in own}}
    axes = [_axis(key, choices) for key, choices in merged.items()]
    if (total := math.prod(map(len, axes))) > MAX_CASES:
        raise InputError(f"These choices make {total:,} cases, and a grid has at most {MAX_CASES:,}.")
    for parts in itertools.product(*axes):
        yield {name: value for part in parts for name, value in part.items()}


def _names(key: str) -> list[str]:
    if not isinstance(key, str):
        raise InputError(f"A grid's keys are names, or several with commas between them, not {key!r}.")
    return [name.strip() for name in key.split(",")]


def _axis(key: str, choices: Any) -> list[dict[str, Any]]:
    names = _names(key)
    options: list[Any] = list(choices) if isinstance(choices, list | range) else [choices]
    if not options:
        raise InputError(f"{key!r} has no choices. For an empty list as the one choice, write [[]].")
    if len(names) == 1:
        return [{names[0]: option} for option in options]
    for option in options:
        if not isinstance(option, tuple) or len(option) != len(names):
            raise InputError(f"Each choice for {key!r} is a tuple of {len(names)} values, not {option!r:.60}.")
    return [dict(zip(names, option, strict=True)) for option in options]
