"""The decorators that compile every numerical kernel with Numba."""

import contextlib
import logging
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import register_jitable

_NUMBA_OPTIONS = {"fastmath": {"contract", "reassoc", "nsz", "arcp"}, "error_model": "numpy", "no_cfunc_wrapper": True}
_MODELS_DIRECTORY = Path(__file__).parents[1]
_SHARED_SOURCE_FILES = ("arrays.py", "numeric/simd.py", "imaging/geometry.py", "imaging/nms.py")
_SHARED_SOURCE_CRC = zlib.crc32(b"".join((_MODELS_DIRECTORY / name).read_bytes() for name in _SHARED_SOURCE_FILES))


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's disk cache, without its import of all the compiler's built-in functions, which takes half a second.

    Cached machine code needs only the runtime. After a cache miss, the compiler imports those functions itself.
    """

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use, cache the machine code on disk, and release the GIL while it runs.

    A kernel may call only kernels of its own file and of `_SHARED_SOURCE_FILES`: a change to any other file would not
    invalidate its cache entry. The compiler may reassociate floating-point arithmetic, and checks no array bounds.
    """
    # Numba names a cache file after the qualified name, and watches only the kernel's own source file. The checksum
    # extends that to the shared files and to imported constants, which are compiled into the kernel.
    constants = [value for value in function.__globals__.values() if isinstance(value, int | float)]
    checksum = zlib.crc32(repr(constants).encode(), _SHARED_SOURCE_CRC)
    function.__qualname__ += f"_{checksum:x}"
    kernel = numba.njit(nogil=True, **_NUMBA_OPTIONS)(function)
    # This raises if neither the installation directory nor the user's cache directory is writable.
    with contextlib.suppress(RuntimeError):
        kernel._cache = _KernelCache(function)
    return cast(Function, kernel)


def jit_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as a part of the kernels that call it. Without a wrapper for Python, that takes less time."""
    return cast(Function, register_jitable(**_NUMBA_OPTIONS)(function))


class _CompilationNotice(event.Listener):  # type: ignore[misc]
    def __init__(self, callback: Callable[[], object] | None) -> None:
        self._callback = callback
        self._is_logged = False

    def on_start(self, _: Any) -> None:
        if not self._is_logged:
            self._is_logged = True
            logging.getLogger(__name__).warning("Compiling the numerical kernels, which only the first run needs ...")
            if self._callback:
                self._callback()

    def on_end(self, _: Any) -> None:
        pass


@contextlib.contextmanager
def log_compilation(callback: Callable[[], object] | None = None) -> Iterator[None]:
    """Log one message, and call `callback`, if a kernel that the `with` block calls is not in the cache."""
    with event.install_listener("numba:compile", _CompilationNotice(callback)):
        yield
