"""How loops are marked for compiling, and the few machine operations that numba lacks.

Bounds are checked only under NUMBA_BOUNDSCHECK=1, as one run of the tests does.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic
from numpy.typing import NDArray

from .cache import Cache
from .compiler import KernelCompiler, RoutineCompiler, hurrying
from .compiling import KERNELS, LISTENERS

Array = NDArray[Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])
_I8, _I32, _I64 = map(ir.IntType, (8, 32, 64))

# Kernels allocate nothing, so they can do without reference counts, which would cost more than their work.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: _Function) -> _Function:
    """A loop that only Python calls. It is compiled on first use and then kept on disk."""
    dispatcher = njit(**_OPTIONS, pipeline_class=KernelCompiler)(function)
    dispatcher._cache = cache = Cache(function)
    load_or_compile, codegen = dispatcher.compile, dispatcher.targetctx.codegen()

    def compile(signature: Any) -> Any:
        with global_compiler_lock:  # two threads may want it at once
            if signature not in dispatcher.overloads and (kept := cache.load_overload(signature, dispatcher.targetctx)):
                dispatcher.add_overload(kept)
            if signature in dispatcher.overloads:
                return dispatcher.overloads[signature].entry_point
        for listener in LISTENERS:
            listener(function.__module__)
        with hurrying():
            dispatcher.targetctx.refresh()  # loads the compiler, which another process's turn leaves time for
            with cache.turn():
                return load_or_compile(signature)

    def refuse(*_: object) -> None:
        raise TypeError(f"{function.__name__} is a kernel, so no kernel can call it; share a routine with it")

    dispatcher.compile, dispatcher.get_call_template = compile, refuse
    KERNELS.append((function.__module__, lambda: cache.holds_any(codegen)))
    return cast(_Function, dispatcher)


def routine(function: _Function) -> _Function:
    """A function that only kernels call."""
    return _routine(function)


def inline(function: _Function) -> _Function:
    """A routine on the hot path."""
    return _routine(function, forceinline=True)


def _routine(function: _Function, **options: bool) -> _Function:
    dispatcher = njit(**_OPTIONS, **options, pipeline_class=RoutineCompiler, no_cpython_wrapper=True)(function)
    # Left alone, numba compiles a function again for each constant and each width of integer that a kernel passes it.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda arguments, keywords: resolve(list(map(_widest, arguments)), keywords)
    return cast(_Function, dispatcher)


def _widest(argument: Any) -> Any:
    argument = types.unliteral(argument)
    return types.int64 if isinstance(argument, types.Integer) and argument.bitwidth < 64 else argument


def operation(define: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(define))


def _address(context: Any, builder: Any, call: Any, of: Any) -> Any:
    """`of` is the type that will be read there, or None if nothing will."""
    signature, arguments = call
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    if config.BOUNDSCHECK and of is not None:
        items = of.get_abi_size(context.target_data) // context.get_abi_sizeof(array.data.type.pointee)
        for edge in (arguments[1], builder.add(arguments[1], _I64(items - 1))):
            cgutils.do_boundscheck(context, builder, edge, array.nitems)
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), (of or _I8).as_pointer())


def _lanes_before(builder: Any, flags: Any) -> Any:
    """How many come before the first that is set."""
    return builder.zext(builder.cttz(builder.bitcast(flags, ir.IntType(flags.type.count)), ir.IntType(1)(0)), _I64)


def _in_each_lane(builder: Any, vector: Any, number: Any) -> Any:
    first = builder.insert_element(vector(None), builder.trunc(number, vector.element), _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, vector.count)(None))


@operation
def byte_at(_: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return builder.zext(builder.load(_address(context, builder, call, _I8)), _I64)

    return types.int64(data, types.int64), generate


@operation
def word_at(_: Any, data: Any, at: Any) -> Any:
    """Eight bytes, the first of them lowest."""

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(_address(context, builder, call, _I64), align=1)

    return types.uint64(data, types.int64), generate


@operation
def prefetch(_: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, *call: Any) -> Any:
        address = _address(context, builder, call, None)
        shape = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], shape)
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])

    return types.void(array, types.int64), generate


@operation
def lowest_bit(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


@operation
def plain_bytes(_: Any, data: Any, at: Any) -> Any:
    """How many of the next 32 bytes come before a quote, a backslash, a control or a non-ASCII byte."""

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        vector = ir.VectorType(_I8, 32)
        block = builder.load(_address(context, builder, call, vector), align=1)
        quote, backslash, outside = (
            builder.icmp_signed(relation, block, vector([ord(character)] * 32))
            for relation, character in (("==", '"'), ("==", "\\"), ("<", " "))
        )
        return _lanes_before(builder, builder.or_(builder.or_(quote, backslash), outside))

    return types.int64(data, types.int64), generate


@operation
def places_of(_: Any, data: Any, at: Any, one: Any, other: Any) -> Any:
    """A bit for each of the next 64 bytes, the first lowest, which is set if it is one of these two."""

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        vector = ir.VectorType(_I8, 64)
        block = builder.load(_address(context, builder, call, vector), align=1)
        found = (builder.icmp_unsigned("==", block, _in_each_lane(builder, vector, byte)) for byte in call[1][2:])
        return builder.bitcast(builder.or_(*found), _I64)

    return types.int64(data, types.int64, types.int64, types.int64), generate


@operation
def words_before(_: Any, words: Any, at: Any, wanted: Any, mask: Any) -> Any:
    """How many of the next eight 32-bit words come before one that is zero, or equals `wanted` under `mask`."""

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        vector = ir.VectorType(_I32, 8)
        block = builder.load(_address(context, builder, call, vector), align=4)
        wanted, mask = (_in_each_lane(builder, vector, number) for number in call[1][2:])
        differing = builder.and_(builder.xor(block, wanted), mask)
        found = builder.or_(*(builder.icmp_unsigned("==", lanes, vector(None)) for lanes in (block, differing)))
        return _lanes_before(builder, found)

    return types.int64(words, types.int64, types.int64, types.int64), generate


@operation
def equal_bytes(_: Any, data: Any, at: Any, other: Any, other_at: Any) -> Any:
    """How many of the next 32 bytes of each come before the first that differs."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        calls = ((types.void(*signature.args[of : of + 2]), arguments[of : of + 2]) for of in (0, 2))
        blocks = (builder.load(_address(context, builder, call, ir.VectorType(_I8, 32)), align=1) for call in calls)
        return _lanes_before(builder, builder.icmp_unsigned("!=", *blocks))

    return types.int64(data, types.int64, other, types.int64), generate
