"""Keeping compiled kernels on disk."""

import contextlib
import functools
import hashlib
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache


class OptionalCache(FunctionCache):
    """Numba's cache, except that a disk error costs only time and a change to any file in this folder voids it."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import its whole library, for half a second. Code without its runtime calls none of that.
        with contextlib.suppress(OSError):
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, compiled)

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        # Numba watches only the kernel's own file, and would miss a change to a step in another.
        return (*super()._index_key(signature, codegen), _source_digest())


@functools.cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
