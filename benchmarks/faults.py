"""Plant faults in corpus models, disguise the copies, and count how many `compare` names and explains.

    python -m benchmarks.faults [--seed N] [--rounds N] [MODEL ...]

A fault counts if it changes the model's outputs. It is named exactly when there are as many culprits as faults, and one
of them holds its op and no other, apart from those that were fused with it.
"""

import argparse
import random
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

import inspector
from benchmarks import harness, planting
from inspector import formats

MODELS = {
    "onnx": "ppocr_cls_paddle ultraface_slim squeezenet1_1 mobilenet_v3_small shufflenet_v2_x1_0 unet vit_tiny_16 "
    "style_transfer resnet18 mnist_cntk",
    "caffe": "lenet mtcnn_det2 squeezenet_v11 yoloface_500k shufflenet_v2 mobilenet_v2 wechat_qr_sr wechat_qr_detect",
}
FORMS = {
    "onnx": ("ONNX", "ONNX, channels last", "ONNX", "ONNX against Caffe"),
    "caffe": ("Caffe", "Caffe against ONNX"),
}


class Subject:
    """One corpus model or the built-in classifier, and the trials on it."""

    def __init__(self, kind, name, folder, seed):
        if name == "classifier":
            path, self.inputs = inspector.examples.classifier(kind).files[0], inspector.examples.classifier_inputs(1)
        else:
            path = harness.corpus_model(kind, name)
            self.inputs = dict(np.load(path.with_name("inputs.npz")))
        self.name, self.folder, self.random = f"{kind}/{name}", folder, random.Random(f"{seed} {kind} {name}")
        self.graph = inspector.load(path, shapes={name: values.shape for name, values in self.inputs.items()})
        self.outputs = inspector.run(self.graph, self.inputs)

    def shows(self, faulty):
        """Whether the model still runs, and gives other values of the same shapes."""
        outputs = inspector.run(faulty, self.inputs)
        pairs = [(want, outputs[name]) for name, want in self.outputs.items()]
        if any(want.shape != got.shape for want, got in pairs):
            return False
        return not all(np.abs(got - want).max() <= 2e-5 * np.abs(want).max() for want, got in pairs)

    def site(self, fault, avoid=()):
        """The name of an op at which the fault shows, or None."""
        nodes = [node for node in self.graph.nodes if node.name not in avoid]
        tries = 3
        for node in self.random.sample(nodes, len(nodes)):
            try:
                if not (faulty := fault(self.graph, node)):
                    continue
                if self.shows(faulty):
                    return node.name
            except inspector.InspectorError:
                pass
            if not (tries := tries - 1):
                break
        return None

    def fused_with(self, site, kept):
        """The ops that cannot be told from the one at `site`, in a copy that has only `kept` as ops of their own."""
        group, view = {site}, self.graph.nx
        waiting = [site]
        while waiting:
            name = waiting.pop()
            near = {*view.predecessors(name), *view.successors(name)}
            waiting += (joined := [n for n in near - group if n not in kept or name not in kept])
            group.update(joined)
        return group

    def compare(self, planted, form):
        copy = self.graph
        for fault, site in planted:
            copy = fault(copy, copy.node(site))
        if " against " in form:
            formats.write(copy, path := self.folder / f"faulty{self.graph.files[0].suffix}")
            shapes = {name: values.shape for name, values in self.inputs.items()}
            copy = inspector.convert(inspector.load(path, shapes=shapes), form.split()[-1].lower()).result
        copy = planting.disguise(copy, self.folder, move_channels=form.endswith("channels last"))
        return inspector.compare(self.graph, copy.path, self.inputs), copy.kept

    def neighbours(self, site):
        """Two faults that an optimiser fuses into one op are one fault, so a pair keeps off those."""
        fusable = {"BatchNorm", "Scale", "BatchNormalization", "Dropout"}
        return self.fused_with(site, {node.name for node in self.graph.nodes if node.op not in fusable})


def trials(subject, kind, rounds, queue):
    """Yield (form, faults): a clean copy in each form, then single faults and pairs by turns."""
    forms = FORMS[kind]
    yield from ((form, []) for form in dict.fromkeys(forms))
    hopeless = set()
    for number in range(rounds):
        planted, avoid = [], set()
        for fault in sorted(planting.FAULTS, key=queue.__getitem__):
            if len(planted) > number % 2:
                break
            if fault not in hopeless and (site := subject.site(fault, avoid)):
                planted.append((fault, site))
                avoid |= subject.neighbours(site)
                queue[fault] += 1
            else:
                hopeless.add(fault)
        yield forms[number // 2 % len(forms)], planted


def score(subject, planted, form, tally):
    report, kept = subject.compare(planted, form)
    if not planted:
        tally["clean copies"].update(planted=1, named=report.ok)
        if not report.ok:
            print(f"False alarm on {subject.name} ({form}): {report.summary()}\n")
    for fault, site in planted:
        culprit = next((culprit for culprit in report.culprits if site in culprit.a), None)
        is_named = len(report.culprits) == len(planted) and bool(culprit) and not report.problems
        is_named = is_named and set(culprit.a) <= subject.fused_with(site, kept)
        is_explained = bool(culprit) and any(words in culprit.explanation for words in planting.FAULTS[fault])
        for row in (fault.__name__.replace("_", " "), f"all: {form}", f"all: {len(planted)} at once", "all"):
            tally[row].update(planted=1, named=int(is_named), explained=int(is_explained))
        if not (is_named and is_explained):
            found = [culprit] if is_named else report.culprits[:4]
            found = "; ".join(f"{', '.join(c.a[:6])}: {c.explanation}" for c in found)
            miss = "Not explained" if is_named else "Not named"
            print(f"{miss}: {fault.__name__} at {site} in {subject.name} ({form}, {len(planted)}). Found {found}\n")


def run(models, seed, rounds):
    """For each row of the table, how many faults were planted, named and explained."""
    tally, queue = defaultdict(Counter), Counter()
    with tempfile.TemporaryDirectory() as folder:
        for kind, name in models:
            subject = Subject(kind, name, Path(folder), seed)
            for form, planted in trials(subject, kind, rounds, queue):
                score(subject, planted, form, tally)
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", help="such as onnx/resnet50")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=8, help="faulty copies of each model")
    args = parser.parse_args()
    models = [m.split("/") for m in args.models] or [(k, n) for k, names in MODELS.items() for n in names.split()]
    tally = run(models, args.seed, args.rounds)
    clean = tally.pop("clean copies")
    rows = [
        (row, n["planted"], *(f"{n[key]} ({n[key] / n['planted']:.1%})" for key in ("named", "explained")))
        for row, n in sorted(tally.items(), key=lambda item: (item[0].startswith("all"), item[0] == "all", item[0]))
    ]
    harness.table(["fault", "planted", "named exactly", "explained"], rows)
    harness.table(["clean copies", "false alarms"], [(clean["planted"], clean["planted"] - clean["named"])])


if __name__ == "__main__":
    main()
