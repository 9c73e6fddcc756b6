"""Whether `compare`, given no inputs, tells two random models apart whenever plain onnxruntime does.

    python -m benchmarks.mutations [PAIRS] [--first SEED]

Even seeds mutate a model, and half of those rewrite it too. Odd seeds only rewrite it, which must raise no alarm
unless plain onnxruntime tells the two apart all the same.
"""

import argparse
from collections import Counter

import numpy as np
import onnxruntime

import inspector
from benchmarks import harness
from benchmarks.random_models import VOCABULARY, Generator, to_proto

SCALES = (0, 1e-3, 0.03, 1, 1, 5, 40, 1e3)
OFFSETS = (0, 0, 1, -3, 10)
SIZES = ((2, 8, 8), (1, 8, 8), (3, 9, 11), (1, 14, 17))
TRIALS = 120
VISIBLE = 1e-3


def session(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    loaded = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda inputs: loaded.run(None, inputs)


def wide_inputs(net, random):
    """The first is an ordinary one."""
    for trial in range(TRIALS):
        batch, height, width = SIZES[trial % len(SIZES) if net.shape[0] == "N" else 0]
        scale, offset = (random.choice(SCALES), random.choice(OFFSETS)) if trial else (1, 0)
        x = random.standard_normal((batch, net.shape[1], height, width)) * scale + offset
        yield {"x": np.float32(x), "ids": random.integers(VOCABULARY, size=1), "flag": np.array(random.random() < 0.5)}


def runs(net):
    try:
        run = session(to_proto(net))
        for inputs, flag in zip(wide_inputs(net, np.random.default_rng(0)), (True, False), strict=False):
            run(inputs | {"flag": np.array(flag)})
    except Exception:  # onnxruntime's errors share no base class.
        return False
    return True


def are_told_apart(a, b, random):
    first, second = session(to_proto(a)), session(to_proto(b))
    for inputs in wide_inputs(a, random):
        try:
            wanted = first(inputs)
        except Exception:
            continue
        try:
            results = second(inputs)
        except Exception:
            return True
        for want, got in zip(wanted, results, strict=True):
            if np.isfinite(want).all():
                allowed = VISIBLE * max(np.abs(want).max(initial=0), 1e-2)
                if want.shape != got.shape or not (np.abs(got - want) <= allowed).all():
                    return True
    return False


def draw(seed):
    """Two models that onnxruntime runs and the kind of change, which it tells apart unless that is "rewritten"."""
    generator = Generator(seed)
    while True:
        net = generator.net()
        if not runs(net):
            continue
        if seed % 2:
            return net, generator.rewritten(net), "rewritten"
        for change in filter(None, (generator.mutated(net) for _ in range(8))):
            other, kind = change
            if runs(other) and are_told_apart(net, other, generator.random):
                try:
                    disguised = generator.rewritten(other) if seed % 4 else other
                except (KeyError, AttributeError, TypeError, ValueError):  # The mutation left no such op to rewrite.
                    disguised = other
                return net, disguised if runs(disguised) else other, kind


def outcome(seed):
    """The kind of change, whether the verdict was right, and the report."""
    a, b, kind = draw(seed)
    report = inspector.compare(to_proto(a), to_proto(b))
    if kind == "rewritten" and not report.ok and are_told_apart(a, b, np.random.default_rng(seed)):
        kind = "rewritten, and told apart by a rounding"  # Such as that of a Softmax to 1, before a Floor.
    return kind, report.ok == (kind == "rewritten"), report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="?", type=int, default=2000)
    parser.add_argument("--first", type=int, default=1000)
    args, tried, wrong = parser.parse_args(), Counter(), Counter()
    for seed in range(args.first, args.first + args.pairs):
        kind, is_right, report = outcome(seed)
        tried[kind] += 1
        if not is_right:
            wrong[kind] += 1
            print(f"Seed {seed}, {kind}: {report.summary()}\n", flush=True)
    harness.table(["change", "pairs", "wrong verdicts"], [(kind, tried[kind], wrong[kind]) for kind in sorted(tried)])
    return bool(wrong)


if __name__ == "__main__":
    raise SystemExit(main())
