"""Matrix products."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.forms import linear
from inspector.conversion.to_caffe.forms.arithmetic import add, affine
from inspector.conversion.to_caffe.forms.indexing import rearrange
from inspector.conversion.to_caffe.forms.layout import reshape
from inspector.conversion.to_caffe.forms.reduction import total
from inspector.conversion.to_caffe.forms.transposition import permute, transpose
from inspector.conversion.to_caffe.rules.support import constant_addend, rule
from inspector.graph import Node, Tensor


@rule("Gemm")
def gemm(node: Node, b: CaffeBuilder) -> Tensor:
    """InnerProduct stores its weights transposed, one row for each output. Alpha and beta go into the weights."""
    (x, weight, bias), attrs = b.inputs(node, 3), b.attrs(node)
    x = transpose(b, x) if attrs["transA"] else x
    bias = affine(b, bias, attrs["beta"]) if bias and attrs["beta"] else None
    weight = affine(b, weight, attrs["alpha"])
    if weight.is_constant:
        return linear.dense(b, x, weight if attrs["transB"] else transpose(b, weight), bias)
    y = linear.matmul(b, x, transpose(b, weight) if attrs["transB"] else weight)
    return add(b, y, bias) if bias else y


@rule("MatMul")
def matmul(node: Node, b: CaffeBuilder) -> Tensor:
    """A constant on the right is an InnerProduct's weights, transposed. One on the left is a 1×1 Convolution's."""
    x, y = b.inputs(node)
    if y.is_constant and len(y.dims) == 2 and (found := constant_addend(b, node)):
        follower, bias = found
        if b.output(follower).shape == b.output(node).shape:
            b.fuse(follower)
            b.explain("The constant is an InnerProduct's weights, transposed, and the Add after it is the bias.")
            return linear.dense(b, x, transpose(b, y), bias)
    return linear.matmul(b, x, y)


class _Term(NamedTuple):
    """An operand of an Einsum, with a label for each axis that is longer than 1. Its own shape may be any."""

    value: Tensor
    labels: list[str]


@rule("Einsum")
def einsum(node: Node, b: CaffeBuilder) -> Tensor:
    """The operands are multiplied two at a time, each pair transposed so that it is a batch of matrix products."""
    operands = b.inputs(node)
    inputs, output = _labels(node.attrs["equation"], [len(operand.dims) for operand in operands])
    sizes: dict[str, int] = {}
    terms = []
    for operand, labels in zip(operands, inputs, strict=True):
        long = [(label, size) for label, size in zip(labels, operand.dims, strict=True) if size != 1]
        sizes.update(long)
        terms.append(_diagonal(b, _Term(operand, [label for label, _ in long]), sizes))

    def arranged(term: _Term, *groups: list[str]) -> Tensor:
        order = [term.labels.index(label) for group in groups for label in group]
        dims = tuple(math.prod(sizes[label] for label in group) for group in groups)
        return permute(b, term.value, order, [sizes[label] for label in term.labels], dims)

    def summed(term: _Term, needed: set[str]) -> _Term:
        kept, lone = ([label for label in term.labels if (label in needed) == wanted] for wanted in (True, False))
        return _Term(total(b, arranged(term, kept, lone), [1]), kept) if lone else term

    while len(terms) > 1:
        left, right, *rest = terms
        later = {*output, *(label for term in rest for label in term.labels)}
        left, right = summed(left, later | {*right.labels}), summed(right, later | {*left.labels})
        shared = [label for label in left.labels if label in right.labels]
        batch, inner = [label for label in shared if label in later], [label for label in shared if label not in later]
        rows, columns = ([label for label in term.labels if label not in shared] for term in (left, right))
        result = linear.matmul(b, arranged(left, batch, rows, inner), arranged(right, batch, inner, columns))
        terms = [_Term(result, batch + rows + columns), *rest]
    last = summed(terms[0], {*output})
    return reshape(b, arranged(last, [label for label in output if label in last.labels]), b.output(node).dims)


def _labels(equation: str, ranks: list[int]) -> tuple[list[list[str]], list[str]]:
    """A label for each axis of the operands and of the result. Those of an ellipsis count from its end."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")

    def spelled(term: str, hidden: int) -> list[str]:
        before, dots, after = term.partition("...")
        return [*before, *(f".{place}" for place in range(hidden if dots else 0, 0, -1)), *after]

    terms = given.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    if not arrow:
        wanted = "..." + "".join(sorted(label for label, n in Counter(given).items() if n == 1 and label.isalpha()))
    return [spelled(*pair) for pair in zip(terms, hidden, strict=True)], spelled(wanted, max(hidden))


def _diagonal(b: CaffeBuilder, term: _Term, sizes: dict[str, int]) -> _Term:
    distinct = list(dict.fromkeys(term.labels))
    if distinct == term.labels:
        return term
    view, numbers = [sizes[label] for label in term.labels], [distinct.index(label) for label in term.labels]
    kept = list(range(len(distinct)))
    return _Term(rearrange(b, lambda places: np.einsum(places.reshape(view), numbers, kept), term.value), distinct)
