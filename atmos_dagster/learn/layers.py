"""A trained network's arithmetic, for NumPy's arrays and JAX's alike."""

from collections.abc import Callable, Sequence
from typing import Any


def _tanh(z: Any) -> Any:
    return z.__array_namespace__().tanh(z)


ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "gelu": lambda z: 0.5 * z * (1 + _tanh(0.7978845608 * (z + 0.044715 * z * z * z))),
    "relu": lambda z: z * (z > 0),
    "tanh": _tanh,
    "sigmoid": lambda z: 0.5 + 0.5 * _tanh(0.5 * z),
}


def link(is_occurrence: Sequence[bool], outputs: Any) -> Any:
    library = outputs.__array_namespace__()
    squashed = library.broadcast_to(library.asarray(is_occurrence), outputs.shape)
    return library.where(squashed, ACTIVATIONS["sigmoid"](outputs), outputs)


def mean_of_folds(settings: tuple[str, tuple[bool, ...]], weights: Sequence[Any], x: Any) -> Any:
    """`weights` are the leaves of one structure's `networks.Weights`. Fold by fold, the layers stay in the cache."""
    (activation, is_occurrence), (first, first_bias, *later) = settings, weights

    def member(fold: int) -> Any:
        hidden = x @ first[:, fold] + first_bias[fold]
        for matrix, bias in zip(later[::2], later[1::2], strict=True):
            hidden = ACTIVATIONS[activation](hidden) @ matrix[0, fold] + bias[0, fold]
        return link(is_occurrence, hidden)

    return sum(map(member, range(len(first_bias)))) / len(first_bias)
