"""The CPU's stand-in for `triton.language`: a Numba type for sixteen fp32 values at once.

LLVM maps it to whichever vector registers the processor has. Numba's own vectoriser gives up on
loops like the sweep's, and would compute in float64 wherever a formula holds a literal. Here a
scalar is rounded to fp32 and spread over the lanes. `minimum` and `maximum` must not meet a NaN.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model, type_callable

WIDTH = 16
FLOATS, INTS, BITS = (ir.VectorType(kind, WIDTH) for kind in (ir.FloatType(), ir.IntType(32), ir.IntType(1)))


class Lanes(types.Type):
    pass


class Mask(types.Type):
    pass


lanes, mask = Lanes("lanes"), Mask("lane_mask")
register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))
register_model(Mask)(lambda manager, kind: models.PrimitiveModel(manager, kind, BITS))


def _spread(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, (Lanes, Mask)):
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(FLOATS(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, INTS([0] * WIDTH))


def _codegen(emit: Callable) -> Callable:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        return emit(builder, *(_spread(context, builder, kind, value) for kind, value in pairs))

    return generate


def _call(builder: Any, name: str, result: Any, *values: Any, flags: tuple[str, ...] = ()) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, name), values, fastmath=flags
    )


def _binary(operation: Callable, result: Any, emit: Callable, operand: type = Lanes) -> None:
    def typer(a: Any, b: Any) -> Any:
        return result if isinstance(a, operand) or isinstance(b, operand) else None

    type_callable(operation)(lambda _: typer)
    for kinds in ((operand, operand), (operand, types.Number), (types.Number, operand)):
        lower_builtin(operation, *kinds)(_codegen(emit))


FUSE = ("contract",)
_binary(operator.add, lanes, lambda builder, a, b: builder.fadd(a, b, flags=FUSE))
_binary(operator.sub, lanes, lambda builder, a, b: builder.fsub(a, b, flags=FUSE))
_binary(operator.mul, lanes, lambda builder, a, b: builder.fmul(a, b, flags=FUSE))
_binary(operator.truediv, lanes, lambda builder, a, b: builder.fdiv(a, b))
_binary(operator.gt, mask, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_binary(operator.ge, mask, lambda builder, a, b: builder.fcmp_ordered(">=", a, b))
_binary(operator.lt, mask, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_binary(operator.eq, mask, lambda builder, a, b: builder.fcmp_ordered("==", a, b))
_binary(operator.ne, mask, lambda builder, a, b: builder.fcmp_unordered("!=", a, b))
_binary(operator.and_, mask, lambda builder, a, b: builder.and_(a, b), Mask)
type_callable(operator.neg)(lambda _: lambda a: lanes if a == lanes else None)
lower_builtin(operator.neg, Lanes)(_codegen(lambda builder, a: builder.fneg(a)))


def _extreme(name: str) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return _call(builder, f"llvm.{name}.v{WIDTH}f32", FLOATS, a, b, flags=("nnan", "nsz"))

    return intrinsic(lambda typing, a, b: (lanes(a, b), _codegen(emit)))


minimum, maximum = _extreme("minnum"), _extreme("maxnum")


@intrinsic
def div_rn(typing: Any, a: Any, b: Any) -> Any:
    return lanes(a, b), _codegen(lambda builder, a, b: builder.fdiv(a, b))


@intrinsic
def mul_rn(typing: Any, a: Any, b: Any) -> Any:
    """A product that is never fused with a later sum, so that it rounds as PyTorch's does."""
    return lanes(a, b), _codegen(lambda builder, a, b: builder.fmul(a, b))


@intrinsic
def where(typing: Any, condition: Any, a: Any, b: Any) -> Any:
    return lanes(mask, a, b), _codegen(lambda builder, *values: builder.select(*values))


@intrinsic
def full(typing: Any, scalar: Any) -> Any:
    return lanes(scalar), _codegen(lambda builder, spread: spread)


@intrinsic
def total(typing: Any, values: Any) -> Any:
    def emit(builder: Any, values: Any) -> Any:
        name, scalar = f"llvm.vector.reduce.fadd.v{WIDTH}f32", ir.FloatType()
        return _call(builder, name, scalar, scalar(-0.0), values, flags=("reassoc",))

    return types.float32(lanes), _codegen(emit)


@intrinsic
def any_lane(typing: Any, condition: Any) -> Any:
    def emit(builder: Any, bits: Any) -> Any:
        return _call(builder, f"llvm.vector.reduce.or.v{WIDTH}i1", ir.IntType(1), bits)

    return types.boolean(mask), _codegen(emit)


def _across(name: str) -> Any:
    def emit(builder: Any, values: Any) -> Any:
        function = f"llvm.vector.reduce.{name}.v{WIDTH}f32"
        return _call(builder, function, ir.FloatType(), values, flags=("nnan", "nsz"))

    return intrinsic(lambda typing, values: (types.float32(lanes), _codegen(emit)))


smallest, largest = _across("fmin"), _across("fmax")


@intrinsic
def bits(typing: Any, condition: Any) -> Any:
    """An integer whose bit i is lane i."""

    def emit(builder: Any, condition: Any) -> Any:
        return builder.zext(builder.bitcast(condition, ir.IntType(WIDTH)), ir.IntType(64))

    return types.int64(mask), _codegen(emit)


@intrinsic
def not_finite(typing: Any, values: Any) -> Any:
    def emit(builder: Any, values: Any) -> Any:
        size = _call(builder, f"llvm.fabs.v{WIDTH}f32", FLOATS, values)
        return builder.fcmp_unordered(">=", size, FLOATS(math.inf))

    return mask(lanes), _codegen(emit)


@intrinsic
def log(typing: Any, x: Any) -> Any:
    """For positive, normal x. LLVM's logarithm would call the C library once for each lane."""

    def emit(builder: Any, x: Any) -> Any:
        # x = 2^k * m with m within a factor sqrt(2) of 1, and ln m = 2 atanh((m - 1) / (m + 1)).
        bits, mantissa_bits, sqrt_half_bits = builder.bitcast(x, INTS), INTS(23), INTS(0x3F3504F3)
        k = builder.ashr(builder.sub(bits, sqrt_half_bits), mantissa_bits)
        m = builder.bitcast(builder.sub(bits, builder.shl(k, mantissa_bits)), FLOATS)
        ratio = builder.fdiv(builder.fsub(m, FLOATS(1.0)), builder.fadd(m, FLOATS(1.0)))
        square, series = builder.fmul(ratio, ratio), FLOATS(2 / 9)
        for power in (7, 5, 3, 1):
            series = builder.fadd(builder.fmul(series, square, flags=FUSE), FLOATS(2 / power), flags=FUSE)
        octaves = builder.fmul(builder.sitofp(k, FLOATS), FLOATS(math.log(2)))
        return builder.fadd(octaves, builder.fmul(series, ratio))

    return lanes(lanes), _codegen(emit)


@intrinsic
def exp(typing: Any, x: Any) -> Any:
    """For x up to 0. Gives 0 where the result would not be a normal number."""

    def emit(builder: Any, x: Any) -> Any:
        # x = k ln 2 + r. The first part of ln 2 is short, so that its product with k is exact.
        k = _call(builder, f"llvm.rint.v{WIDTH}f32", FLOATS, builder.fmul(x, FLOATS(1 / math.log(2))))
        rest, series = x, FLOATS(0.0)
        for part in (355 / 512, math.log(2) - 355 / 512):
            rest = builder.fsub(rest, builder.fmul(k, FLOATS(part)))
        for power in range(7, -1, -1):
            term = FLOATS(1 / math.factorial(power))
            series = builder.fadd(builder.fmul(series, rest, flags=FUSE), term, flags=FUSE)
        octaves = builder.shl(builder.add(builder.fptosi(k, INTS), INTS(127)), INTS(23))
        result = builder.fmul(series, builder.bitcast(octaves, FLOATS))
        return builder.select(builder.fcmp_ordered(">", x, FLOATS(-87.0)), result, FLOATS(0.0))

    return lanes(lanes), _codegen(emit)


@register_jitable
def locate(place: int) -> tuple:
    """A place's block and lane. Unsigned, which spares each use Python's test for a negative index."""
    return np.uintp(place) // np.uintp(WIDTH), np.uintp(place) % np.uintp(WIDTH)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, values[0])
    pairs = zip(values[1:3], signature.args[1:3], strict=True)
    block, field = (context.cast(builder, value, source, types.intp) for value, source in pairs)
    row = builder.add(builder.mul(block, builder.extract_value(array.shape, 1)), field)
    return builder.gep(builder.bitcast(array.data, FLOATS.as_pointer()), [row], source_etype=FLOATS)


@intrinsic
def load(typing: Any, table: Any, block: Any, field: Any) -> Any:
    """`table[block, field, :]` of a contiguous fp32 array whose last axis is WIDTH long."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4, typ=FLOATS)

    return lanes(table, block, field), generate


@intrinsic
def store(typing: Any, table: Any, block: Any, field: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[3], _address(context, builder, signature, values), align=4)
        return context.get_dummy_value()

    return types.none(table, block, field, lanes), generate
