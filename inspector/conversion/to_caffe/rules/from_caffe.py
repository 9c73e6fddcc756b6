"""From one Caffe to another."""

from collections.abc import Sequence
from dataclasses import replace

from inspector.conversion.driver import convert
from inspector.conversion.registry import ANY_OP, Refusal, builtin
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.formats.caffe.decoding import HARMLESS, NEUTRAL
from inspector.formats.caffe.layers.detection import PriorBox
from inspector.graph import Node, Tensor

_LEFT_OUT = HARMLESS | NEUTRAL.keys() | {"include", "exclude"}
"""Fields that choose a kernel, or the phase that the layer has been chosen for already."""


@builtin(ANY_OP, to="caffe", source="caffe")
def any_layer(node: Node, b: CaffeBuilder) -> list[Tensor | None]:
    """A layer that the target has, with the same meaning, passes through. Any other goes by way of its ONNX form."""

    def as_it_is(*bottoms: Tensor) -> list[Tensor | None]:
        fields = {name: value for name, value in node.attrs.items() if name not in _LEFT_OUT}
        if isinstance(node.native, PriorBox):
            fields["clip"] = node.native.clip  # Forks differ on its default.
        if not (b.can_drop_tops or all(map(b.is_used, node.outputs))):
            raise Refusal(f"{b.target.name} has no Silence layer for the tops that nothing reads.")
        if node.op == "SoftmaxWithLoss" and len(node.outputs) > 1:
            raise Refusal("Caffe 1.0 aborts on a SoftmaxWithLoss that has two tops, whatever its loss weights.")
        bottoms = bottoms or tuple(b.inputs(node))
        tops = b.layer(node.op, bottoms, b.weights(node), tops=len(node.outputs), main=True, **fields)
        emitted = next((layer for layer in reversed(b.draft.nodes) if layer.op == node.op), node)
        if _meaning(emitted, bottoms) != _meaning(node, bottoms):
            raise Refusal(f"{node.op} means something else in {b.target.name}.")
        b.explain(f"{b.target.name} has this layer, so it passes through.")
        return list(tops)

    def without_variances() -> list[Tensor | None]:
        locations, confidences, priors, *_ = b.inputs(node)
        boxes, _ = b.layer("Slice", [priors], tops=2, axis=1, slice_point=1)
        b.explain("The priors' variances are not used, and are cut off.")
        return as_it_is(locations, confidences, boxes)

    def by_way_of_onnx() -> list[Tensor | None]:
        from inspector.formats import onnx

        objection = b.draft.declined[-1].reason
        part = b.source.part([node], [name for name in node.outputs if b.is_used(name)])
        conversion = convert(replace(part, given=frozenset(part.inputs), problems=()), "onnx", b.rules)
        if conversion.blockers:
            raise Refusal(f"{objection} {conversion.blockers[0].reason}", conversion.blockers[0].way_out)
        body = onnx.infer(conversion.result)
        if not all(body.tensors[name].is_fixed for name in body.outputs):
            raise Refusal(
                f"{objection} Other layers cannot stand for it, as the size of its result depends on the data.",
                "Choose a target that has it, or cut the model before it.",
            )
        ops = ", ".join(dict.fromkeys(inner.op for inner in body.nodes))
        b.explain(f"{b.target.name} has no such {node.op} layer, so it goes by way of its ONNX form: {ops}.")
        for note in conversion.result.notes:
            b.note(note)
        return b.inline_outputs(node, body)

    has_spare_variances = node.op == "DetectionOutput" and node.attrs.get("variance_encoded_in_target")
    return b.first(as_it_is, *[without_variances] * bool(has_spare_variances), by_way_of_onnx)


def _meaning(node: Node, bottoms: Sequence[Tensor]) -> object:
    """Forks also differ on whether a PriorBox keeps the fractions of its sizes, and reads `img_size`."""
    layer = node.native
    if not isinstance(layer, PriorBox):
        return layer.meaning()
    return layer.meaning(), layer.box_sizes, layer.image_size or bottoms[-1].dims[2:]
