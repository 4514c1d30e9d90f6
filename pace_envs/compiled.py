"""What the numba simulators share: compile options, quick calls and random draws."""

import functools
import hashlib
import inspect
import pickle
import zlib
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numba
import numba.extending
import numpy as np
from numba.core import caching, serialize

# Kernels work on arrays that the caller allocated, so they can do without numba's reference counts, which would
# cost more than the work itself.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}


def inlined(function: Any) -> Any:
    """Compile a part of a kernel."""
    return numba.njit(forceinline=True, **_OPTIONS)(function)


def kernel(function: Any) -> Any:
    """Compile a function on first use, and keep the result on disk.

    numba renews its cache only when the function's own file changes, so after an update it could run old callees.
    The name that it caches under therefore covers this file and the folders that the function draws compiled code from.
    """
    neighbours = [value for value in function.__globals__.values() if _is_ours(value)]
    files = {Path(inspect.getfile(getattr(value, "py_func", value))) for value in (function, *neighbours)}
    sources = b"".join(_sources(folder) for folder in sorted({file.parent for file in files - {Path(__file__)}}))
    function.__qualname__ += "_" + hashlib.sha256(sources + Path(__file__).read_bytes()).hexdigest()[:12]
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # Neither the package nor the home folder can be written to.
        compiled._cache = _Cache(function)
    return compiled


class _ChecksummedCode(caching.CompileResultCacheImpl):
    """Damaged machine code can still unpickle, and would then crash or give wrong results."""

    def reduce(self, compiled: Any) -> tuple[bytes, int]:
        code = serialize.dumps(super().reduce(compiled))
        return code, zlib.crc32(code)

    def rebuild(self, context: Any, stored: tuple[bytes, int]) -> Any:
        code, checksum = stored
        return super().rebuild(context, pickle.loads(code)) if zlib.crc32(code) == checksum else None


class _Cache(caching.FunctionCache):
    """numba's cache, in which a damaged file counts as a missing one."""

    _impl_class = _ChecksummedCode

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling garbage can raise anything.
            self.flush()
            return None


def _is_ours(value: Any) -> bool:
    if inspect.ismodule(value):
        return value.__name__.startswith("pace_") and any(map(numba.extending.is_jitted, vars(value).values()))
    return bool(numba.extending.is_jitted(value))


@functools.cache
def _sources(folder: Path) -> bytes:
    return b"".join(file.read_bytes() for file in sorted(folder.glob("*.py")))


class BoundKernel:
    """A kernel tied to fixed arguments, which skips numba's look-up of their types on every call."""

    def __init__(self, function: Any, *arguments: Any):
        self._function = function
        self._arguments = arguments
        self._entry_point = function.compile(tuple(numba.typeof(argument) for argument in arguments))

    def __call__(self) -> Any:
        return self._entry_point(*self._arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        # By name, so that another process finds the kernel in its cache.
        return _bind_by_name, (f"{self._function.__module__}:{self._function.__name__}", *self._arguments)


def _bind_by_name(name: str, *arguments: Any) -> BoundKernel:
    return BoundKernel(resolve_name(name), *arguments)


@inlined
def mixed(bits: np.uint64) -> np.uint64:
    """SplitMix64's finaliser: each bit of the result depends on all given ones, as a hash table needs too."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def random_bits(key: np.uint64, counter: int) -> np.uint64:
    """Number `counter` of the SplitMix64 stream `key`. Draws depend on no earlier draw, and so on no action."""
    return mixed(np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15))


@inlined
def uniform(key: np.uint64, counter: int) -> float:
    """Number `counter` of the stream `key`, uniform on the open interval (0, 1)."""
    return float((np.int64(random_bits(key, counter) >> np.uint64(12)) + 0.5) * 2.0**-52)


def draw_keys(generators: list[np.random.Generator], indices: np.ndarray) -> np.ndarray:
    """A new stream key from the generator of each of `indices`."""
    return np.array([generators[index].bit_generator.random_raw() for index in indices.tolist()], dtype=np.uint64)
