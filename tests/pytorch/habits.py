"""Modules that do more than call torch's functions on their own layers. Importing this needs torch."""

import copy
import random
import threading

import numpy as np
import torch
from torch import nn

from tests.pytorch.modules import export


class Part(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.first, self.second = function, nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        return self.function(self, x)


def doubled(part, x):
    return part.first(x) * 2


def exported(path, function, free=(), *, alone=False):
    """A module whose part `1`, or which itself, is `function`; and its example."""
    torch.manual_seed(0)
    module = Part(function) if alone else nn.Sequential(nn.Linear(8, 8), Part(function), nn.Linear(8, 8))
    x = torch.randn(3, 8)
    export(copy.deepcopy(module).eval(), (x,), path, free)
    return module.eval(), x


def through_numpy(part, x):
    y = doubled(part, x)
    y.detach().numpy()[:, 0] = 0
    return y


def through_data(part, x):
    y = doubled(part, x)
    y.data = y.data.round()
    return y


def under_autocast(part, x):
    with torch.autocast("cpu"):
        return doubled(part, x).float()


def with_a_generator(part, x, generator=torch.Generator()):  # noqa: B008
    return doubled(part, x) + torch.rand(3, 8, generator=generator)


def clamping_its_weight(part, x):
    part.first.weight.data.clamp_(-0.1, 0.1)
    return doubled(part, x)


def scaling_its_weight_in_numpy(part, x):
    y = doubled(part, x)
    part.first.weight.detach().numpy()[:] *= 2
    return y + doubled(part, x)


def renormalising_its_weight(part, x):
    return doubled(part, x) + nn.functional.embedding(torch.arange(3), part.first.weight, max_norm=0.1)


def by_autograd(part, x):
    with torch.enable_grad():
        y = part.first(x).detach().requires_grad_()
        return torch.autograd.grad((y * y).sum(), y)[0]


def by_cond(part, x):
    return torch.cond(x.abs().sum() > 0, lambda y: y * 2, lambda y: y * 3, (part.first(x),))


def by_vmap(part, x):
    return torch.vmap(lambda row: row * 2)(part.first(x))


def with_other_generators(part, x):
    return doubled(part, x) if np.random.rand() + random.random() < 3 else x


def with_awkward_attributes(module, x):
    module.lock, module.features = threading.Lock(), [module(x)]


def random_state():
    return random.getstate(), repr(np.random.get_state()[1:3]), torch.get_rng_state().tolist()
