"""What the Numba kernels share. Importing it imports Numba, so callers do that on first use."""

import ast
import sys
from collections.abc import Callable
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from llvmlite.binding import add_symbol
from numba import cfunc, njit, types


@cache
def compute_source_digest(module: str) -> str:
    """A digest of a module, and of all that it imports from its package, however indirectly."""
    package = module.partition(".")[0]
    root = Path(str(sys.modules[package].__file__)).parent.parent
    sources: dict[Path, bytes] = {}
    names = [module]
    while names:
        stem = root.joinpath(*names.pop().split("."))
        for path in {stem.with_suffix(".py"), stem / "__init__.py"} - sources.keys():
            if path.is_file():
                sources[path], imported = _read_module(path)
                names += [name for name in imported if name.partition(".")[0] == package]
    return sha256(b"".join(sorted(sources.values()))).hexdigest()[:16]


@cache
def _read_module(path: Path) -> tuple[bytes, list[str]]:
    """The source, and the names at its top level that may be modules. Imports must be absolute."""
    source = path.read_bytes()
    names = []
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
    return source, names


def _compile_with_cache(decorator: Callable[..., Any], function: Any, **options: Any) -> Any:
    """Apply a Numba decorator, with a disk cache that is never stale and never required."""
    # Numba watches only the function's own file, but it names the cache after the function.
    function.__qualname__ += f"_{compute_source_digest(function.__module__)}"
    try:
        return decorator(cache=True, error_model="numpy", **options)(function)
    except RuntimeError:  # no writable directory
        return decorator(error_model="numpy", **options)(function)


# Left unset, fastmath would be inherited from the first caller, such as a PyTensor graph, and
# cached that way. Tests for NaN do not survive it.
compiled = partial(_compile_with_cache, njit, nogil=True, fastmath=False, no_cfunc_wrapper=True)
# Reordering sums lets loops use SIMD. NaN and inf keep their meaning: they signal failure.
vectorised = partial(compiled, fastmath={"reassoc", "contract"})
# For a function of scalars, whose caller's loop is vectorized only if it is inlined.
inlined = partial(compiled, fastmath={"contract"}, forceinline=True)


def external(signature: Any) -> Callable[[Any], Any]:
    """Compile a function of pointers now, and give compiled callers only its symbol.

    nutpie optimises all the code that it can see at every call. Behind a symbol, it sees none.
    """

    def decorate(function: Any) -> Any:
        callback = _compile_with_cache(partial(cfunc, signature), function)
        symbol = f"{function.__module__}.{function.__qualname__}"
        add_symbol(symbol, callback.address)
        _CALLBACKS.append(callback)
        return types.ExternalFunction(symbol, signature)

    return decorate


_CALLBACKS: list[Any] = []  # their machine code must outlive every caller


def implements(op_type: type) -> Callable[[Any], Any]:
    """Register ``build(op)``, which returns a function for Numba to compile, as an Op's code."""
    from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

    def register(build: Any) -> Any:
        @register_funcify_default_op_cache_key(op_type)
        def funcify(op: Any, **_: Any) -> tuple[Any, int]:
            # PyTensor's cache holds the kernel with its graph, so it too must see a change.
            return numba_njit(build(op)), int(compute_source_digest(build.__module__), 16)

        return build

    return register
