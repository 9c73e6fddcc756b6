"""The two sides of a comparison: what gives the activations, and what runs a part of it, if anything can."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.runner import Group, Runner, Value
from inspector.runtimes.runtime import Arrays


class Activations(Protocol):
    """A side's tensors on one sample, by name."""

    def __getitem__(self, name: str) -> Value: ...


class Side(ABC):
    runner: Runner | None = None
    """It runs any of the side's ops on given operands. A side that only has values, such as a dump, has none."""
    is_chosen = False
    """Whether the user asked for its runtime."""

    def inputs(self, arrays: Arrays) -> Arrays:
        """Side a's inputs, as this side takes them."""
        return arrays

    @abstractmethod
    def describe(self) -> str:
        """What computes its values, as reports say it."""

    @abstractmethod
    def activations(self, inputs: Arrays, reference: Activations | None = None) -> Activations:
        """`inputs` are named and shaped for side a. Side b also gets side a's activations."""


@dataclass
class ModelSide(Side):
    """A model on a runtime."""

    runner: Runner
    is_chosen: bool = False
    adapt: Callable[[Arrays], Arrays] = dict
    """Turns side a's inputs into this model's. What it leaves out is taken from the reference, by name."""
    groups: Sequence[Group] = ()
    """Ops that always run together."""
    looks_back: bool = False
    """Whether a tensor may be asked for again after its last reader has run."""

    def inputs(self, arrays: Arrays) -> Arrays:
        return self.adapt(arrays)

    def describe(self) -> str:
        return self.runner.runtime.describe()

    def activations(self, inputs: Arrays, reference: Activations | None = None) -> ActivationCache:
        fill = None if reference is None else reference.__getitem__
        return ActivationCache(self.runner, self.adapt(inputs), self.groups, fill, looks_back=self.looks_back)
