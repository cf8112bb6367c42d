"""A free-list allocator for a kernel's temporary arrays. It replaces three Numba runtime functions.

Kernels hold the GIL, so neither reference counts nor free lists need atomic instructions. With
Numba's functions, reference counting and malloc take a third of the time of a small update.
"""

from llvmlite import binding, ir
from numba.core import cgutils
from numba.core.cgutils import int32_t, intp_t, voidptr_t

from inferl.modules.backend.numba.codegen import emit_call

NRT_ALLOCATE_SYMBOL = "NRT_MemInfo_alloc_aligned"
ALLOCATE_SYMBOL = "allocate"
RELEASE_SYMBOL = "release"
REFCOUNT_DELTAS = {"NRT_incref": 1, "NRT_decref": -1}
ALIGNMENT_BYTES = 64
SIZE_CLASS_COUNT = 24  # free list n has blocks of 2**n bytes; larger blocks are returned to malloc

# The first fields of a block's MemInfo header. Without a destructor, the destructor's argument is
# unused, so it points to the block's free list while allocated, and to the next block while free.
REFCOUNT_FIELD, DESTRUCTOR_FIELD, FREE_LIST_FIELD = range(3)
_BLOCK_TYPE = ir.LiteralStructType([intp_t, voidptr_t, voidptr_t]).as_pointer()


def link_allocator(kernel: binding.ModuleRef) -> None:
    """Make the LLVM module `kernel` allocate and count references with this allocator."""
    for function in kernel.functions:
        if function.name == NRT_ALLOCATE_SYMBOL:
            function.name = ALLOCATE_SYMBOL
    kernel.link_in(binding.parse_assembly(str(_build_runtime_module())))
    for name in (ALLOCATE_SYMBOL, RELEASE_SYMBOL, *REFCOUNT_DELTAS):
        kernel.get_function(name).linkage = "internal"


def _build_runtime_module() -> ir.Module:
    module = ir.Module()
    _define_allocate(module)
    _define_release(module)
    for name, delta in REFCOUNT_DELTAS.items():
        _define_refcount_update(module, name, delta)
    return module


def _define_refcount_update(module: ir.Module, name: str, delta: int) -> None:
    """Define a function that adds `delta` to a reference count, and releases the block at zero."""
    builder, (block,) = _begin_function(module, name, ir.VoidType(), _BLOCK_TYPE)
    builder.function.attributes.add("alwaysinline")
    with builder.if_then(cgutils.is_not_null(builder, block)):
        refcount = builder.add(_load_field(builder, block, REFCOUNT_FIELD), intp_t(delta))
        _store_field(builder, block, REFCOUNT_FIELD, refcount)
        if delta < 0:
            with builder.if_then(cgutils.is_null(builder, refcount)):
                emit_call(builder, RELEASE_SYMBOL, ir.VoidType(), block)
    builder.ret_void()


def _define_allocate(module: ir.Module) -> None:
    """Define a function that pops a block from a free list, or allocates one if that is empty."""
    array_type = ir.ArrayType(_BLOCK_TYPE, SIZE_CLASS_COUNT)
    free_lists = ir.GlobalVariable(module, array_type, "free_lists")
    free_lists.linkage = "internal"
    free_lists.initializer = array_type(None)
    builder, (size, _) = _begin_function(module, ALLOCATE_SYMBOL, _BLOCK_TYPE, intp_t, int32_t)

    def allocate_block(size: ir.Value) -> ir.Value:
        return emit_call(builder, NRT_ALLOCATE_SYMBOL, _BLOCK_TYPE, size, int32_t(ALIGNMENT_BYTES))

    leading_zero_count = builder.ctlz(builder.sub(size, intp_t(1)), cgutils.false_bit)
    size_class = builder.sub(intp_t(intp_t.width), leading_zero_count)  # ceil(log2(size))
    with builder.if_then(builder.icmp_unsigned(">=", size_class, intp_t(SIZE_CLASS_COUNT))):
        builder.ret(allocate_block(size))
    head = builder.gep(free_lists, [int32_t(0), size_class])
    block = builder.load(head)
    free_list = builder.bitcast(head, voidptr_t)
    with builder.if_then(cgutils.is_null(builder, block)):
        new_block = allocate_block(builder.shl(intp_t(1), size_class))
        with builder.if_then(cgutils.is_not_null(builder, new_block)):
            _store_field(builder, new_block, FREE_LIST_FIELD, free_list)
        builder.ret(new_block)
    builder.store(builder.bitcast(_load_field(builder, block, FREE_LIST_FIELD), _BLOCK_TYPE), head)
    _store_field(builder, block, FREE_LIST_FIELD, free_list)
    _store_field(builder, block, REFCOUNT_FIELD, intp_t(1))
    builder.ret(block)


def _define_release(module: ir.Module) -> None:
    """Define a function that pushes a block onto its free list, or frees it if it has none."""
    builder, (block,) = _begin_function(module, RELEASE_SYMBOL, ir.VoidType(), _BLOCK_TYPE)
    destructor = _load_field(builder, block, DESTRUCTOR_FIELD)
    free_list = _load_field(builder, block, FREE_LIST_FIELD)
    is_pooled = builder.and_(
        cgutils.is_null(builder, destructor), cgutils.is_not_null(builder, free_list)
    )
    with builder.if_else(is_pooled) as (pooled_branch, unpooled_branch):
        with pooled_branch:
            head = builder.bitcast(free_list, _BLOCK_TYPE.as_pointer())
            next_block = builder.bitcast(builder.load(head), voidptr_t)
            _store_field(builder, block, FREE_LIST_FIELD, next_block)
            builder.store(block, head)
        with unpooled_branch:
            emit_call(builder, "NRT_MemInfo_call_dtor", ir.VoidType(), block)
    builder.ret_void()


def _begin_function(
    module: ir.Module, name: str, return_type: ir.Type, *argument_types: ir.Type
) -> tuple[ir.IRBuilder, tuple[ir.Value, ...]]:
    """Add a function to `module`, and return a builder for its body and its arguments."""
    function = ir.Function(module, ir.FunctionType(return_type, argument_types), name)
    return ir.IRBuilder(function.append_basic_block()), function.args


def _load_field(builder: ir.IRBuilder, block: ir.Value, index: int) -> ir.Value:
    return builder.load(cgutils.gep_inbounds(builder, block, 0, index))


def _store_field(builder: ir.IRBuilder, block: ir.Value, index: int, value: ir.Value) -> None:
    builder.store(value, cgutils.gep_inbounds(builder, block, 0, index))
