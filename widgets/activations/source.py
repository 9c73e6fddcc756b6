"""The input that a view runs its model on, and the form in which it is chosen."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from inspector.base.errors import InputError
from inspector.base.files import as_path, files_in, reading
from inspector.drawing import markup
from inspector.drawing.activations.pictures import is_picture
from inspector.forward.carrying import carried, starts_later
from inspector.graph import Graph
from inspector.runtimes.images import ImageOptions, has_pictures
from inspector.runtimes.inputs import read_inputs, seeded_inputs
from inspector.runtimes.runtime import Arrays

_NAMED = {
    "Pixels, 0 to 255": ImageOptions(),
    "0 to 1": ImageOptions(scale=1 / 255),
    "-1 to 1": ImageOptions(mean=127.5, scale=1 / 127.5),
    "ImageNet, PyTorch": ImageOptions(mean=(123.675, 116.28, 103.53), scale=(1 / 58.395, 1 / 57.12, 1 / 57.375)),
    "ImageNet, Caffe": ImageOptions(order="bgr", mean=(104.0, 117.0, 123.0)),
}
_MOST_SAMPLES = 1000
_MOST_LABEL_BYTES = 2**24


@dataclass(frozen=True, eq=False)
class InputChoice:
    chosen: str = "seeded"
    """`seeded`, `given` or `file`."""
    given: Any = None
    """The `inputs` of `show`."""
    files: tuple[Path, ...] = ()
    seed: int = 0
    sample: int = 0
    images: ImageOptions = field(default_factory=ImageOptions)
    labels: Sequence[str] = ()

    @property
    def source(self) -> Any:
        return {"given": self.given, "file": list(self.files)}.get(self.chosen)

    @property
    def is_pictures(self) -> bool:
        return has_pictures(self.source)

    def read(self, versions: Sequence[Graph]) -> tuple[Sequence[Arrays], str]:
        """The samples for the model's last version, and a remark."""
        graph = versions[-1]
        if self.chosen == "seeded":
            return [seeded_inputs(graph, self.seed)], ""
        if self.chosen == "given":
            remark = "The model starts from what the part before the cut computes on the given input."
            samples = read_inputs(graph, carried(self.given, versions, self.images), self.images)
            return samples, remark * starts_later(versions)
        return self._read_files(graph)

    def _read_files(self, graph: Graph) -> tuple[Sequence[Arrays], str]:
        """A picture fills the first input that can hold it, and the others are seeded."""
        target = next((name for name in graph.inputs if is_picture(graph.tensors[name].shape)), None)
        if self.is_pictures and target and len(graph.inputs) > 1:
            others = {name: values for name, values in seeded_inputs(graph).items() if name != target}
            samples = [others | {target: path} for path in files_in(self.files)]
            return read_inputs(graph, samples, self.images), f"The picture is {target!r}. Other inputs are seeded."
        return read_inputs(graph, self.source, self.images), ""

    def with_files(self, paths: Sequence[Path]) -> "InputChoice":
        """A .txt file names the classes, one on each line."""
        texts = [path for path in paths if path.suffix.lower() == ".txt"]
        files = tuple(path for path in paths if path not in texts)
        choice = replace(self, labels=_labels(texts[0])) if texts else self
        return replace(choice, chosen="file", files=files, sample=0) if files else choice

    def edited(self, key: str, text: str) -> "InputChoice":
        """The choice after a change to one field of the form."""
        if key == "chosen":
            return replace(self, chosen=text, sample=0)
        if key == "path":
            return self.with_files([as_path(text.strip().strip("\"'"))]) if text.strip() else self
        if key in ("seed", "sample"):
            if not re.fullmatch(r"\d{1,9}", text.strip()):
                raise InputError(f"The {key} is a whole number from 0 up, not {text!r}.")
            return replace(self, seed=int(text)) if key == "seed" else replace(self, sample=int(text))
        if key == "named":
            return replace(self, images=_NAMED.get(text, self.images))
        value: Any = text if key == "order" else _numbers(key, text)
        return replace(self, images=replace(self.images, **{key: value}))

    def html(self, samples: int) -> str:
        sources = {"seeded": "seeded"} | ({"given": "given to show()"} if self.given is not None else {})
        if self.files:
            sources["file"] = self.files[0].name if len(self.files) == 1 else f"{len(self.files)} files"
        parts = [_menu("Input", "chosen", sources, self.chosen)]
        if self.chosen == "seeded":
            parts.append(_field("Seed", "seed", str(self.seed)))
        if samples > 1:
            numbers = {index: f"{index} of {samples}" for index in range(min(samples, _MOST_SAMPLES))}
            parts.append(_menu("Sample", "sample", numbers, self.sample))
        hint = "Or the path of a picture, .npy, .npz, .pb or folder"
        return "".join(parts) + _field("File", "path", "", hint, shows_label=False)

    def picture_html(self) -> str:
        if not self.is_pictures:
            return ""
        named = next((name for name, options in _NAMED.items() if options == self.images), "")
        return "".join(
            [
                _menu("Picture as", "named", {name: name for name in _NAMED} | ({} if named else {"": "other"}), named),
                _menu("Order", "order", {"rgb": "RGB", "bgr": "BGR"}, self.images.order),
                _field("Mean", "mean", _text(self.images.mean)),
                _field("Scale", "scale", _text(self.images.scale)),
                markup.muted("(pixel − mean) × scale"),
            ]
        )


def _labels(path: Path) -> list[str]:
    with reading(path):
        if path.stat().st_size > _MOST_LABEL_BYTES:
            raise InputError(f"{path}: is too large for a list of classes.")
        return [line.strip() for line in path.read_text("utf-8-sig", "replace").strip().splitlines()]


def _numbers(key: str, text: str) -> float | tuple[float, ...]:
    words = re.split(r"[,;\s]+", re.sub(r"\s*/\s*", "/", text.strip("[]() ")))
    try:
        parts = [[Fraction(float(part)) for part in word.split("/", 1)] for word in words]
        numbers = tuple(float(top / (below[0] if below else 1)) for top, *below in parts)
    except (ValueError, ZeroDivisionError, OverflowError) as error:
        raise InputError(
            f"The {key} is a number such as 0.5 or 1/255, or one for each channel; not {text!r}."
        ) from error
    return numbers if len(numbers) > 1 else numbers[0]


def _text(value: float | Sequence[float]) -> str:
    """A small number is written as the fraction that it was most likely given as."""
    if isinstance(value, Sequence):
        return ", ".join(map(_text, value))
    return min(f"{value:.9g}", f"1/{1 / value:.9g}", key=len) if value else "0"


def _attributes(label: str, key: str) -> str:
    return f'{markup.action("input", key)} data-key="{key}" aria-label="{label}"'


def _menu(label: str, key: str, options: dict[Any, str], chosen: object) -> str:
    select = f"<select {_attributes(label, key)}>{markup.options_html(options, chosen)}</select>"
    return f"<label>{markup.muted(label)}{select}</label>"


def _field(label: str, key: str, text: str, hint: str = "", shows_label: bool = True) -> str:
    box = f'<input {_attributes(label, key)} value="{html.escape(text)}" placeholder="{hint}" spellcheck="false">'
    return f'<label class="gi-input-{key}">{markup.muted(label) * shows_label}{box}</label>'
