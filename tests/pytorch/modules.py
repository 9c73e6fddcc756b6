"""Small modules that export wrongly, or rightly in an unusual way. Importing this needs torch."""

import warnings

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional as F


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


class Block(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.conv, self.norm, self.relu = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True)
        self.middle, self.last = middle, nn.Conv2d(8, 8, 1)
        self.norm.running_mean.normal_(0, 0.2)
        self.norm.running_var.uniform_(0.5, 1.5)

    def forward(self, x):
        y = self.last(self.middle(self.relu(self.norm(self.conv(x)))))
        y += x
        return self.relu(y)


def net(middle=None):
    """`middle`, a module or a function, becomes the module `2.middle`."""
    torch.manual_seed(0)
    middle = Function(middle or torch.sigmoid) if not isinstance(middle, nn.Module) else middle
    ends = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)
    return nn.Sequential(nn.Conv2d(3, 8, 3), Block(nn.Identity()), Block(middle), *ends).eval()


def picture(batch=2, size=12):
    return torch.randn(batch, 3, size, size)


def export(module, args, path, free=(), names=None, **options):
    """By tracing. Only the inputs and outputs keep their names."""
    names = names or [f"x{index}" for index in range(len(args))]
    axes = {name: {axis: f"axis{axis}" for axis in free} for name in names}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, args, path, input_names=names, dynamic_axes=axes, dynamo=False, **options)
    model = onnx.load(path)
    kept = {"", *(port.name for port in (*model.graph.input, *model.graph.output, *model.graph.initializer))}
    numbers = {}
    for index, node in enumerate(model.graph.node):
        node.name = f"op{index}"
        for ports in (node.input, node.output):
            ports[:] = [name if name in kept else numbers.setdefault(name, f"t{len(numbers)}") for name in ports]
    onnx.save(model, path)
    return path


def written_in_parts(x):
    y = x.clone()
    y[:, 0] = y[:, 1] * 2
    y[:, 2:4] += 1
    return y


def clamped_through_a_view(x):
    y = x * 3
    y.view(-1).clamp_(max=0.5)
    return y


def summed_in_a_loop(x):
    return torch.stack([x[: row + 1].sum(0) for row in range(len(x))])


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.full((8, 1, 1), 0.5))

    def forward(self, x):
        y = x + self.total
        self.total += 1
        return y


RIGHT = {
    "writes in parts": written_in_parts,
    "shuffle": lambda x: x.unflatten(1, (2, 4)).transpose(1, 2).flatten(1, 2),
    "attention": lambda x: F.scaled_dot_product_attention(x, x * 2, x),
    "shape only": lambda x: x + torch.ones_like(x),
}

WRONG = {
    "branch": (lambda x: x / 2 if x.max() > 20 else x, "branch"),
    "item": (lambda x: x / x.max().item(), "branch"),
    "numpy": (lambda x: torch.from_numpy(np.tanh(x.detach().numpy())), "branch"),
    "view": (clamped_through_a_view, "in-place write"),
    "random": (lambda x: x + torch.randn_like(x), "random"),
    "divisor": (lambda x: F.avg_pool2d(x, 3, 1, 1, divisor_override=5), "translation"),
}

BAKED = {
    "factor": lambda x: x / int(x.shape[2]),
    "batch": lambda x: x.flatten().view(len(x), 8, x.shape[2], x.shape[3]),
    "loop": summed_in_a_loop,
}


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(16, 16) for _ in range(4))

    def forward(self, text, context):
        mixed = F.scaled_dot_product_attention(self.query(text), self.key(context), self.value(context))
        return {"mixed": self.out(mixed), "mean": mixed.mean(1)}


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(6, 8, 2, batch_first=True, bidirectional=True), nn.Linear(16, 3)

    def forward(self, x):
        y, (state, _) = self.lstm(x)
        return self.head(y), state
