"""The compilation and threading of kernels, and their intrinsics.

A kernel allocates nothing: its caller hands it the arrays to fill, which keeps compilation short. Its
annotations are its one signature. numba's cache does not notice edits to a helper in another file, so delete
`__pycache__` after changing this one.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic
from numpy.typing import NDArray

from posterity.partitions import imap_in_threads

Bytes = Annotated[NDArray[np.uint8], types.Array(types.uint8, 1, "C", readonly=True)]
Classes = Annotated[NDArray[np.uint16], types.Array(types.uint16, 1, "C", readonly=True)]
Ids = Annotated[NDArray[np.uint32], types.Array(types.uint32, 1, "C", readonly=True)]
Keys = Annotated[NDArray[np.uint64], types.Array(types.uint64, 1, "C", readonly=True)]
Ints = Annotated[NDArray[np.int64], types.Array(types.int64, 1, "C", readonly=True)]
Floats = Annotated[NDArray[np.float64], types.Array(types.float64, 1, "C", readonly=True)]
Floats32 = Annotated[NDArray[np.float32], types.Array(types.float32, 1, "C", readonly=True)]
OutBytes = Annotated[NDArray[np.uint8], types.uint8[::1]]
OutClasses = Annotated[NDArray[np.uint16], types.uint16[::1]]
OutIds = Annotated[NDArray[np.uint32], types.uint32[::1]]
OutKeys = Annotated[NDArray[np.uint64], types.uint64[::1]]
OutInts = Annotated[NDArray[np.int64], types.int64[::1]]
OutFloats = Annotated[NDArray[np.float64], types.float64[::1]]
OutFloats32 = Annotated[NDArray[np.float32], types.float32[::1]]
type Mask = NDArray[np.bool_]
type Integers = NDArray[np.integer]
type IntrinsicResult = tuple[Signature, Callable[..., ir.Value]]

PADDING = 8  # spare bytes after every buffer of text, so that `load_uint64` may start at its last byte

# Hashes are unsigned. So are indices in hot loops, which spares numba its test for a negative one.
u64: Any = np.uint64
i64: Any = np.int64

_jit: Any = numba.njit
_intrinsic: Any = intrinsic
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_OPTIONS["fastmath"] = {"reassoc", "contract"}  # sums may use vector instructions; infinities still work


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile now, or load from the cache on disk, so that no thread or forked child ever has to."""
    hints = [hint for name, hint in function.__annotations__.items() if name != "return"]
    signature = tuple(_SCALARS.get(hint) or hint.__metadata__[0] for hint in hints)
    try:
        return _jit(signature, cache=True, nogil=True, **_OPTIONS)(function)
    except RuntimeError, OSError:  # no cache directory is writable
        return _jit(signature, nogil=True, **_OPTIONS)(function)


def inline[F: Callable[..., Any]](function: F) -> F:
    """Mark a function that only kernels call."""
    return _jit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def map_in_threads[T, S](function: Callable[[T], S], items: Sequence[T], *, threads: bool = True) -> list[S]:
    """Map on all cores, unless the job is too small to pay for `threads`."""
    return list((imap_in_threads if threads else map)(function, items))


def concatenate_ranges(starts: Ints, sizes: Ints) -> Ints:
    """Return the ranges of these starts and sizes, one after the other."""
    bounds = compute_bounds(sizes)
    return np.arange(bounds[-1]) + np.repeat(starts - bounds[:-1], sizes)


def compute_bounds(sizes: NDArray[np.integer | np.bool_]) -> Ints:
    """Return where each of these consecutive pieces starts, and where the last one ends."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=bounds[1:])
    return bounds


def sum_by_key(
    keys: Integers, amounts: NDArray[np.floating | np.integer | np.bool_], size: int = 0
) -> Floats:
    """Return the sum of the amounts for each key from 0 on, as floats even if there are none."""
    return np.bincount(keys, amounts, size).astype(np.float64, copy=False)


def resize_in_place[A: np.ndarray](array: A, size: int) -> A:
    """Change the size of a new array in place. Unlike a slice, that gives the spare memory back."""
    array.resize(size, refcheck=False)
    return array


@inline
def mix_bits(value: int) -> int:
    """Scramble 64 bits, one to one; zero stays zero."""
    value *= u64(0x9E3779B97F4A7C15)
    value ^= value >> u64(32)
    return value * u64(0xD6E8FEB86659FD93)


@inline
def load_uint64(data: Bytes, start: int) -> int:
    data[u64(start + 7)]  # compiled away, unless bounds are being checked
    return _load_unaligned(data, u64(start))


@inline
def copy_bytes(source: Bytes, start: int, size: int, target: OutBytes, offset: int) -> None:
    """Copy eight bytes at a time, so up to seven too many; both arrays need their padding."""
    copied = 0
    while copied < size:
        target[u64(offset + copied + 7)]
        _store_unaligned(target, u64(offset + copied), load_uint64(source, start + copied))
        copied += 8


@inline
def match_byte_range(data: Bytes, start: int, low: int, high: int) -> int:
    """Return a bit for each of 64 bytes, set where it is from `low` to `high`."""
    data[u64(start + 63)]
    return _compare_bytes(data, u64(start), np.uint8(low), np.uint8(high - low))


def _get_address(
    context: BaseContext,
    builder: ir.IRBuilder,
    signature: Signature,
    arguments: Sequence[ir.Value],
    pointee: ir.Type,
) -> ir.Value:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), pointee.as_pointer())


@_intrinsic
def _load_unaligned(typing_context: object, data: types.Type, start: types.Type) -> IntrinsicResult:
    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.load(_get_address(context, builder, signature, arguments, ir.IntType(64)), align=1)

    return types.uint64(data, types.uint64), generate


@_intrinsic
def _store_unaligned(
    typing_context: object, data: types.Type, start: types.Type, value: types.Type
) -> IntrinsicResult:
    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        builder.store(
            arguments[2], _get_address(context, builder, signature, arguments, ir.IntType(64)), align=1
        )
        return context.get_dummy_value()

    return types.none(data, types.uint64, types.uint64), generate


@_intrinsic
def _compare_bytes(
    typing_context: object, data: types.Type, start: types.Type, low: types.Type, span: types.Type
) -> IntrinsicResult:
    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        vector, lanes = ir.VectorType(ir.IntType(8), 64), ir.VectorType(ir.IntType(32), 64)
        low, span = (
            builder.shuffle_vector(
                builder.insert_element(vector(None), value, lanes.element(0)), vector(None), lanes(None)
            )
            for value in arguments[2:]
        )
        block = builder.load(_get_address(context, builder, signature, arguments, vector), align=1)
        return builder.bitcast(builder.icmp_unsigned("<=", builder.sub(block, low), span), ir.IntType(64))

    return types.int64(data, types.uint64, types.uint8, types.uint8), generate


@_intrinsic
def count_trailing_zeros(typing_context: object, bits: types.Type) -> IntrinsicResult:
    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


@_intrinsic
def prefetch(typing_context: object, array: types.Type, index: types.Type) -> IntrinsicResult:
    """Load `array[index]` into the cache ahead of its use. This cannot fault, whatever the index."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        address, flag = _get_address(context, builder, signature, arguments, ir.IntType(8)), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        instruction = builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type)
        builder.call(instruction, [address, flag(0), flag(3), flag(1)])
        return context.get_dummy_value()

    return types.none(array, types.uint64), generate
