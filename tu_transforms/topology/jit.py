"""How the kernels are compiled: on first use, without the GIL, and without allocation."""

import contextlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

# Callers pass in all memory. Without Numba's runtime, handing an array to a function costs no atomic reference count.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile a kernel that Python calls. It cannot allocate arrays, so it takes its output and scratch as arguments.

    The machine code is kept in `NUMBA_CACHE_DIR`, beside the source or in the user's cache folder, whichever is first
    writable. If none is, each process compiles on first use.
    """
    return _Kernel(function, options, is_cached=True)


def summing_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `jit`, for a kernel whose sums may be taken in any order, and so by the vector."""
    return jit(function, fastmath={"reassoc", "contract"})


def step(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a part of a kernel, which is inlined into its callers and cannot be called from Python."""
    return _Kernel(function, {"forceinline": True, "no_cpython_wrapper": True}, is_cached=False)


class _Kernel:
    """Stands for Numba's dispatcher, so that a command which runs no kernel does not load Numba."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any], *, is_cached: bool) -> None:
        self._function = function
        self._options = options
        self._is_cached = is_cached

    def __call__(self, *arguments: Any) -> Any:
        return self.dispatcher(*arguments)

    @property
    def _numba_type_(self) -> Any:
        """Numba asks this of what another kernel calls."""
        return self.dispatcher._numba_type_

    @cached_property
    def dispatcher(self) -> Any:
        import numba

        from tu_transforms.topology.jit_cache import OptionalCache

        dispatcher = numba.njit(**_OPTIONS, **self._options)(self._function)
        if self._is_cached:
            with contextlib.suppress(RuntimeError, OSError):
                dispatcher._cache = OptionalCache(self._function)
        return dispatcher
