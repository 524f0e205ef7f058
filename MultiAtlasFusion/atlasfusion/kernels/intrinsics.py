"""Two processor instructions that numba has no function for. They can be called only from kernels."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

# For a read, of data, into every level of the cache.
_PREFETCH_FLAGS = (0, 3, 1)


@intrinsic
def count_bits(_typing: Any, number: Any) -> Any:
    return number(number), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@intrinsic
def prefetch(_typing: Any, flat: Any, index: Any) -> Any:
    """Have `flat[index]` brought into the cache. It is only a hint, so the index may lie beyond the array."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        data = context.make_array(flat)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        operands = [address, *map(ir.IntType(32), _PREFETCH_FLAGS)]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind), operands)

    return types.void(flat, index), generate
