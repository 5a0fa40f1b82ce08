"""Naming layers after their scopes in the graph."""

import re
from collections.abc import Sequence

_PLUMBING_SCOPE = re.compile(
    r"((Stateful)?PartitionedCall|Tensordot|einsum|MatMul|matmul|convolution|separable_conv2d)(_\d+)?"
)


def scope(path: str) -> str:
    """The innermost scope that the model's author named, or "" if there is none."""
    scopes = [part for part in path.split("/")[:-1] if not _PLUMBING_SCOPE.fullmatch(part)]
    return scopes[-1] if scopes else ""


def unique_names(scopes: Sequence[str], kinds: Sequence[str]) -> list[str]:
    """Name the nameless by their position, and number the repeats of a name."""
    names: list[str] = []
    for position, (own, kind) in enumerate(zip(scopes, kinds, strict=True)):
        name = stem = own or f"{kind}_{position}"
        repeat = 0
        while name in names or (name != own and name in scopes):
            repeat += 1
            name = f"{stem}_{repeat}"
        names.append(name)
    return names
