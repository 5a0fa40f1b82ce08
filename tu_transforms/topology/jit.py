"""How the kernels are compiled: without the GIL, without allocation, and cached wherever a cache can be written."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

# Callers pass in all memory. Without Numba's runtime, handing an array to a function costs no atomic reference count.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile a kernel that Python calls. It cannot allocate arrays, so it takes its output and scratch as arguments.

    The machine code is kept in `NUMBA_CACHE_DIR`, beside the source or in the user's cache folder, whichever is first
    writable. If none is, each process compiles on first use.
    """
    kernel = numba.njit(**_OPTIONS, **options)(function)
    with contextlib.suppress(RuntimeError, OSError):
        kernel._cache = _OptionalCache(function)
    return kernel


def summing_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `jit`, for a kernel whose sums may be taken in any order, and so by the vector."""
    return jit(function, fastmath={"reassoc", "contract"})


def step(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a part of a kernel, which is inlined into its callers and cannot be called from Python."""
    return numba.njit(**_OPTIONS, forceinline=True, no_cpython_wrapper=True)(function)


class _OptionalCache(FunctionCache):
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
