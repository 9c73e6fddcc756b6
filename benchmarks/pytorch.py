"""Comparing a ResNet-50 and a 6-layer BERT with their exports, beside onnx-diagnostic; and distilgpt2 with a KV cache.

It needs torch, onnxscript and transformers. Each tool runs in a process of its own, which builds the module and then
makes one timed call. Before the clock starts, both are imported, and onnx-diagnostic loads the exported program.
"""

import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks import harness

PEER = ("torch==2.13.0", "onnx-diagnostic==0.9.3", "onnxscript", "onnxruntime", "transformers", "pandas", "scipy")
MODELS = ("ResNet-50", "BERT, 6 layers")


class Positional(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x).last_hidden_state


def built(name):
    """A module with seeded weights, and its arguments."""
    from transformers import BertConfig, BertModel, ResNetConfig, ResNetModel

    torch.manual_seed(0)
    if name == MODELS[0]:
        return Positional(ResNetModel(ResNetConfig())).eval(), (torch.randn(1, 3, 224, 224),)
    return Positional(BertModel(BertConfig(num_hidden_layers=6))).eval(), (torch.randint(1000, (1, 128)),)


class WithCache(torch.nn.Module):
    """A decoder that takes and gives its KV cache as plain tensors."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, past):
        from transformers import DynamicCache

        cache = DynamicCache(config=self.model.config)
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.model(input_ids, attention_mask=attention_mask, position_ids=position_ids, past_key_values=cache)
        return result.logits, *(x for layer in result.past_key_values.layers for x in (layer.keys, layer.values))


def export_with_cache(model, path):
    """A GPT-2, with the names and the dynamic axes that Optimum gives it."""
    config = model.config
    parts = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("key", "value")]
    past = [torch.randn(2, config.n_head, 4, config.n_embd // config.n_head) for _ in parts]
    example = (torch.randint(9, (2, 3)), torch.ones(2, 7, dtype=torch.int64), torch.arange(4, 7).repeat(2, 1), past)
    tokens = {0: "batch_size", 1: "sequence_length"}
    axes = (tokens, {0: "batch_size", 1: "total_length"}, tokens, [{0: "batch_size", 2: "past_length"}] * len(parts))
    torch.onnx.export(
        WithCache(model).eval(),
        example,
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{part}" for part in parts)],
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_shapes=axes,
        verbose=False,
    )
    return path


def ours(name, folder):
    import inspector.api.comparing
    import inspector.formats.onnx
    import inspector.pytorch.comparing
    import inspector.runtimes.builtin

    module, args = built(name)
    return lambda: inspector.compare(module, folder / "model.onnx", args).assert_ok()


def theirs(name, folder):
    import onnx
    from onnx_diagnostic.reference import OnnxruntimeEvaluator
    from onnx_diagnostic.torch_onnx.sbs import run_aligned

    program = torch.export.load(folder / "model.pt2")
    args = program.example_inputs[0]

    def run():
        rows = list(run_aligned(program, onnx.load(folder / "model.onnx"), OnnxruntimeEvaluator, args))
        assert any(row.err_abs is not None for row in rows)

    return run


def measured(python, tool, name, folder):
    """The time of the call, and the peak memory of the process and its children."""
    command = [python, "-m", "benchmarks.pytorch", tool, name, folder]
    memory = harness.process(command).megabytes
    times = sorted(map(float, (folder / tool).read_text().split()))
    return harness.Measure(times[len(times) // 2], memory)


def beside_the_peer(name, folder):
    program = torch.onnx.export(*built(name), folder / "model.onnx", verbose=False)
    torch.export.save(program.exported_program, folder / "model.pt2")
    del program
    own = measured(sys.executable, "ours", name, folder)
    peer = measured(harness.peer("onnx-diagnostic", *PEER), "theirs", name, folder)
    return name, own, peer, f"{peer.seconds / own.seconds:.1f}×"


def decoder(folder):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    import inspector

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    ids = AutoTokenizer.from_pretrained("distilbert/distilgpt2")("The capital of France is", return_tensors="pt")
    path, inputs = export_with_cache(model, folder / "distilgpt2.onnx"), {"input_ids": ids["input_ids"]}
    logits = inspector.run(path, {"input_ids": inputs["input_ids"].numpy()})["logits"]
    torch.testing.assert_close(torch.from_numpy(logits.copy()), model(**inputs).logits, rtol=1e-4, atol=1e-4)
    start = time.perf_counter()
    report = inspector.compare(model, path, inputs)
    print(f"{report.summary()}\nIt took {time.perf_counter() - start:.1f} s.")
    report.assert_ok()


def main():
    rows = []
    for name in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(beside_the_peer(name, Path(folder)))
    harness.table(("Module", "Ours", "onnx-diagnostic 0.9.3", "Faster by"), rows)
    with tempfile.TemporaryDirectory() as folder:
        decoder(Path(folder))


def time_one(tool, name, folder):
    call = {"ours": ours, "theirs": theirs}[tool](name, Path(folder))
    start = time.perf_counter()
    call()
    with Path(folder, tool).open("a") as times:
        print(time.perf_counter() - start, file=times)


if __name__ == "__main__":
    time_one(*sys.argv[1:]) if sys.argv[1:] else main()
