"""Allocates and views arrays in compiled code, with less overhead than Numba's NumPy functions."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from inferl.modules.backend.numba.allocator import ALIGNMENT_BYTES
from inferl.modules.backend.portable import Array, portable


@intrinsic
def allocate_matrix(_: Any, row_count: Any, column_count: Any, template: Any) -> Any:
    """Allocate an uninitialized matrix with the dtype of `template`.

    Unlike `np.empty`, it aligns the data so that no SIMD vector spans two cache lines.
    """
    matrix_type = types.Array(template.dtype, 2, "C")
    itemsize = cgutils.intp_t(template.dtype.bitwidth // 8)

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        row_count, column_count, _ = values
        row_stride = builder.mul(column_count, itemsize)
        byte_count = builder.mul(row_count, row_stride)
        meminfo = context.nrt.meminfo_alloc_aligned(builder, byte_count, ALIGNMENT_BYTES)
        matrix = context.make_array(matrix_type)(context, builder)
        data = builder.bitcast(context.nrt.meminfo_data(builder, meminfo), matrix.data.type)
        shape = [row_count, column_count]
        populate_array(matrix, data, shape, [row_stride, itemsize], itemsize, meminfo)
        return matrix._getvalue()

    return matrix_type(types.intp, types.intp, template), generate_code


@portable
def allocate_rows(row_count: int, template: Array) -> Array:
    """Allocate `row_count` uninitialized rows like those of the vector or matrix `template`."""
    if template.ndim == 1:
        return np.empty(row_count, template.dtype)
    return allocate_matrix(row_count, template.shape[1], template)


@portable
def allocate_like(template: Array) -> Array:
    """Allocate an uninitialized vector or matrix with the shape and dtype of `template`."""
    return allocate_rows(len(template), template)


@intrinsic
def view_with_shape(_: Any, flat: Any, shape: Any) -> Any:
    """Reshape the contiguous vector `flat`, without calling NumPy's general routine."""
    if flat.layout != "C":
        return None
    view_type = flat.copy(ndim=len(shape))

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        flat_value, shape_value = values
        source = context.make_array(flat)(context, builder, flat_value)
        sizes = cgutils.unpack_tuple(builder, shape_value)
        strides = [source.itemsize]
        for size in reversed(sizes[1:]):
            strides.insert(0, builder.mul(size, strides[0]))
        view = context.make_array(view_type)(context, builder)
        populate_array(view, source.data, sizes, strides, source.itemsize, source.meminfo)
        context.nrt.incref(builder, view_type, view._getvalue())
        return view._getvalue()

    return view_type(flat, shape), generate_code


@intrinsic
def strip_refcounts(_: Any, arguments: Any) -> Any:
    """Return the nested tuple `arguments` with borrowed arrays, which have no reference count.

    The kernel's caller keeps them alive. Otherwise each call would count every array it is passed.
    """

    def strip_value(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
        if isinstance(value_type, types.Array):
            array = context.make_array(value_type)(context, builder, value)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()
        if isinstance(value_type, types.BaseTuple):
            for index, item_type in enumerate(value_type):
                item = strip_value(context, builder, item_type, builder.extract_value(value, index))
                value = builder.insert_value(value, item, index)
        else:
            context.nrt.incref(builder, value_type, value)
        return value

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return strip_value(context, builder, arguments, values[0])

    return arguments(arguments), generate_code
