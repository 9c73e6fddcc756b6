"""What a model says of itself, as text."""

from onnx import ModelProto


def as_text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode(errors="replace")


def metadata_of(proto: ModelProto) -> dict[str, str]:
    fields = {
        "producer": f"{as_text(proto.producer_name)} {as_text(proto.producer_version)}".strip(),
        "IR version": str(proto.ir_version),
        "opsets": ", ".join(f"{entry.domain or 'ai.onnx'} {entry.version}" for entry in proto.opset_import),
        "functions": ", ".join(as_text(function.name) for function in proto.functions),
        "domain": as_text(proto.domain),
        "version": str(proto.model_version or ""),
        "description": as_text(proto.doc_string or proto.graph.doc_string),
    }
    own = {as_text(entry.key): as_text(entry.value) for entry in (*proto.graph.metadata_props, *proto.metadata_props)}
    return {key: value for key, value in fields.items() if value} | own
