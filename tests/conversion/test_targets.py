"""Targets are known by name, whatever their format."""

import importlib.metadata
from dataclasses import dataclass, replace

import onnx
import pytest

import inspector
from inspector.base.errors import InputError
from inspector.base.plugins import Plugins
from inspector.conversion import Builder, Target
from inspector.conversion import target as target_module
from inspector.graph import FORMATS, Format, Node, Tensor


class Listing(Format):
    name, title, suffixes = "listing", "Listing", (".listing",)
    read = with_shapes = None


class ListingBuilder(Builder):
    def emit(self, op, x):
        y = Tensor(self.scratch_name(), x.dtype, x.shape)
        self.add(Node(self.scratch_name(), op, (x.name,), (y.name,)), [y])
        return y

    def declare(self, tensor):
        return tensor

    def copy(self, value):
        return self.emit("copy", value)

    def finish(self, graph):
        return graph


@dataclass(frozen=True, kw_only=True)
class ListingTarget(Target):
    format = "listing"
    name: str = "my-listing"

    def builder(self, source, rules):
        return ListingBuilder(source, rules, self.format)


@pytest.fixture(autouse=True)
def own_targets(monkeypatch):
    fresh = Plugins("target", Target)
    for known in inspector.targets():
        fresh.add(known)
    monkeypatch.setattr(target_module, "TARGETS", fresh)
    FORMATS.add(Listing())
    yield
    FORMATS.remove("listing")


def test_a_target_of_a_new_format_converts_with_its_own_rules():
    rules = inspector.Registry()
    rules.rule("Relu", to="listing")(lambda node, b: b.emit("rectify", *b.inputs(node)))
    inspector.add_target(replace(ListingTarget(), rules=rules))
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[4] x) => (float[4] y) { a = Relu (x)  y = Exp (a) }'
    conversion = inspector.convert(onnx.parser.parse_model(text), to="my-listing")
    assert [node.op for node in conversion.result.nodes] == ["rectify"]
    assert [step.reason for step in conversion.blockers] == ["No rule converts Exp to my-listing."]
    assert inspector.targets()[-1].name == "my-listing"


def test_an_installed_package_offers_a_target_by_an_entry_point(monkeypatch):
    entry = importlib.metadata.EntryPoint("my-listing", f"{__name__}:ListingTarget", "graph_inspector.targets")
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: [entry] * (group == entry.group))
    assert inspector.find_target("my-listing") == ListingTarget()
    with pytest.raises(InputError, match="Did you mean 'my-listing'"):
        inspector.find_target("my-listin")
