"""The command's arguments. This imports nothing heavy, so that --help answers at once."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from typing import NoReturn

from inspector.base.errors import InputError

_MODEL = "an .onnx, .prototxt or .caffemodel file"
_TARGET = (
    "onnx, onnx-float16, onnx-bfloat16, onnx-opencv, onnx-opencv4, onnx-rknn, caffe (BVLC 1.0), "
    "caffe-master, caffe-ssd, caffe-opencv, caffe-npu, caffe-nnie or caffe-ppl"
)
_MIN_SNR = "the signal-to-noise ratio that the outputs must reach"
_RUNTIME = (
    "onnxruntime, onnxruntime-optimised, onnxruntime-rounding, reference, opencv, opencv4 or rknn; "
    "for Caffe, numpy, caffe or opencv4"
)


class _CommandParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{self.prog}: {message}. See `{self.prog} --help`.")


def parse(arguments: Sequence[str]) -> Namespace:
    parser = _CommandParser(
        prog="graph-inspector",
        description="Inspect, convert and debug ONNX and Caffe models.",
        epilog="Exit status: 0 fine, 1 blockers or a mismatch, 2 input that cannot be used.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add, summary in [
        ("lab", _lab, "Open JupyterLab on the tour, or on a model."),
        ("status", _status, "List every op's conversion status, and every blocker."),
        ("convert", _convert, "Convert a model, verify it layer by layer, and write it."),
        ("run", _run, "Run a model and write its outputs."),
        ("compare", _compare, "Compare layer by layer, and name the culprits."),
        ("mix", _mix, "Put as little of a low-precision model back in float32 as its outputs need."),
        ("diff", _diff, "List the ops, attributes and weights that differ, without running."),
        ("draw", _draw, "Draw a model's graph."),
    ]:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(command=name, b=None, other=None, ops=None, inputs=[], rules=[])
        add(command)
    args, rest = parser.parse_known_args(arguments)
    command = commands.choices[args.command]
    if rest:  # Before Python 3.13, that is where a second file lands if an option stands before it.
        args, rest = command.parse_known_intermixed_args(arguments[1:])
    if rest and args.command != "lab":
        command.error(f"unrecognized arguments: {' '.join(rest)}")
    args.jupyter = rest
    return args


def _lab(parser: ArgumentParser) -> None:
    parser.epilog = "Other options, written as --port=8899 or --no-browser, go to JupyterLab."
    parser.add_argument("--dir", default="notebooks", help="where your copies of the notebooks go (default: notebooks)")
    _model(parser, optional=True)


def _status(parser: ArgumentParser) -> None:
    _model(parser)
    _target(parser, required=True)
    parser.add_argument("--json", action="store_true", help="print JSON")


def _convert(parser: ArgumentParser) -> None:
    _model(parser)
    _target(parser, required=True)
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="an .onnx or .prototxt file")
    parser.add_argument("--no-verify", action="store_true", help="write it without comparing it to the source")
    parser.add_argument(
        "--export-culprit", metavar="FOLDER", help="if it fails, write the first culprit as a minimal model"
    )
    _force(parser, "a weights file that belongs to another model, or files in the folder of --export-culprit")
    _inputs(parser)
    _settings(parser)


def _run(parser: ArgumentParser) -> None:
    _model(parser)
    _inputs(parser)
    parser.add_argument("-o", "--output", metavar="OUT", help="an .npz file; with --dump, also a folder")
    parser.add_argument("--check", action="store_true", help="name the op where NaN or infinity begins; needs no -o")
    layers = parser.add_mutually_exclusive_group()
    layers.add_argument("--all-layers", action="store_true", help="every op's outputs, as <position>:<name>")
    layers.add_argument(
        "--dump", choices=["npy", "raw", "txt"], help="every layer's output, as vendors' tools write it"
    )
    parser.add_argument("--runtime", metavar="NAME", help=_RUNTIME)
    _force(parser, "files in the folder of a --dump")
    _rules(parser)


def _compare(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="A", help=f"the reference: {_MODEL}")
    parser.add_argument(
        "b", metavar="B", nargs="?", help="a model, or dumped tensors (.npz or a folder); omit with --to or --runtimes"
    )
    _reading(parser)
    _target(parser, required=False)
    _inputs(parser)
    _settings(parser)
    text = "say that this tensor or op of A stands for that of B; repeatable"
    parser.add_argument("--pair", type=_pair, action="append", default=[], metavar="IN_A=IN_B", help=text)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--html", metavar="FILE", help="also write a self-contained report")
    parser.add_argument("--csv", metavar="FILE", help="also write a row for each layer")
    parser.add_argument("--export-culprit", metavar="FOLDER", help="also write the first culprit as a minimal model")
    _force(parser, "files in the folder of --export-culprit")


def _mix(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="A", help="the float32 model")
    parser.add_argument("b", metavar="B", help="its form in int8, 4 bits or float16")
    parser.add_argument("--min-snr", type=float, required=True, metavar="DB", help=_MIN_SNR)
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="an .onnx file")
    parser.add_argument("--runtimes", nargs=2, metavar=("FOR_A", "FOR_B"), help=_RUNTIME)
    _force(parser, "a weights file that belongs to another model")
    _reading(parser)
    _inputs(parser)


def _diff(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="A", help=_MODEL)
    parser.add_argument("b", metavar="B", help=_MODEL)
    _reading(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def _draw(parser: ArgumentParser) -> None:
    _model(parser)
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="an .svg, .png, .pdf or .html file")
    _target(parser, required=False)


def _model(parser: ArgumentParser, *, optional: bool = False) -> None:
    parser.add_argument("model", metavar="MODEL", nargs="?" if optional else None, help=_MODEL)
    parser.add_argument("other", metavar="WEIGHTS", nargs="?", help="a Caffe model's other file, in either order")
    _reading(parser)


def _reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading a model").add_argument
    add("--weights", action="append", default=[], metavar="FILE", help="default: the .caffemodel beside the prototxt")
    add("--no-weights", action="store_true", help="open the prototxt alone")
    add("--random-weights", type=int, nargs="?", const=0, metavar="SEED", help="give a prototxt seeded random weights")
    add("--dialect", metavar="NAME", help="the fork of Caffe that the file was written for")
    add(
        "--phase",
        type=str.upper,
        choices=("TRAIN", "TEST"),
        help="the Caffe phase (default: TEST)",
    )
    add("--stage", action="append", default=[], metavar="NAME", help="a Caffe stage to include; repeatable")
    add("--level", type=int, default=0, help="the Caffe level (default: 0)")
    add(
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="NAME=1,3,224,224",
        help="an input's shape; a letter makes that axis dynamic",
    )
    add("--start", action="append", default=[], metavar="TENSOR", help="cut the model: begin at this tensor")
    add("--end", action="append", default=[], metavar="TENSOR", help="cut the model: end at this tensor")


def _rules(parser: ArgumentParser) -> None:
    text = "a Python file of your own rules, targets and Caffe layers"
    parser.add_argument("--rules", action="append", metavar="FILE", help=text)


def _target(parser: ArgumentParser, *, required: bool) -> None:
    add = parser.add_argument_group("converting").add_argument
    add("--to", required=required, metavar="TARGET", help=_TARGET)
    add("--opset", type=int, help="for ONNX (default: an ONNX model's own, or 17)")
    add("--ops", metavar="FILE", help="for ONNX: the ops that may be used, one to a line")
    add("--no-simplify", action="store_true", help="for ONNX: fold, fuse and drop nothing")
    _rules(parser)


def _force(parser: ArgumentParser, what: str) -> None:
    parser.add_argument("--force", action="store_true", help=f"replace {what}")


def _settings(parser: ArgumentParser) -> None:
    parser.add_argument("--runtimes", nargs=2, metavar=("FOR_A", "FOR_B"), help=_RUNTIME)
    parser.add_argument("--tolerance", type=float, help="the largest error that passes, relative to a tensor's scale")
    parser.add_argument("--min-snr", type=float, metavar="DB", help=f"in low precision, {_MIN_SNR}")
    parser.add_argument("--seed", type=_seed, default=0, help="of the seeded inputs (default: 0)")


def _inputs(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("input data").add_argument
    add("--inputs", action="append", metavar="PATH", help="arrays, raw or text files, or images (default: seeded)")
    add("--image-size", type=_image_size, metavar="H,W", help="resize images (default: to the model's input)")
    add("--channel-order", choices=["rgb", "bgr"], default="rgb", help="of images (default: rgb)")
    add("--mean", type=_numbers, default=(0.0,), metavar="M[,M,M]", help="subtracted from images' values of 0 to 255")
    add("--scale", type=_numbers, default=(1.0,), metavar="S[,S,S]", help="multiplies images, after the mean")


def _named_shape(text: str) -> tuple[str, str]:
    name, _, shape = text.rpartition("=")
    if not name:
        raise ArgumentTypeError(f"name the input too, as in data=1,3,224,224, not {text!r}")
    return name, shape


def _pair(text: str) -> tuple[str, str]:
    a, _, b = text.partition("=")
    if not (a and b):
        raise ArgumentTypeError(f"give a name from each model, as in conv1=Conv_0, not {text!r}")
    return a, b


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"give an integer of 0 or more, not {text!r}")
    return int(text)


def _image_size(text: str) -> tuple[int, int]:
    sides = text.split(",")
    if len(sides) > 2 or not all(side.strip().isdecimal() for side in sides):
        raise ArgumentTypeError(f"give a height and a width, as in 224,224, not {text!r}")
    return int(sides[0]), int(sides[-1])


def _numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(float(part) for part in text.split(","))
    except ValueError:
        raise ArgumentTypeError(f"give one number, or one for each channel, as in 1,2,3, not {text!r}") from None
