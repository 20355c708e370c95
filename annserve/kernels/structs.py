"""Named arrays and numbers that cross into a kernel as one address.

Numba takes about 0.2 µs to unpack each array argument, and a search has dozens. A Struct is packed
once, into 64-bit words: a number or another Struct takes one, an array two (address and length).
"""

import struct
import typing
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import numpy as np
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    typeof_impl,
)
from numpy.typing import NDArray

from annserve.kernels.simd import I64, Typed, operation

Bytes: TypeAlias = NDArray[np.uint8]
Words: TypeAlias = NDArray[np.int16]
Indices: TypeAlias = NDArray[np.uint32]  # unsigned, which spares Numba's test for a negative index
Longs: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float32]
Doubles: TypeAlias = NDArray[np.float64]

# Hints are compared whole, since what NDArray is made of differs between releases of NumPy.
_LANES: dict[Any, Any] = {
    Bytes: types.uint8,
    Words: types.int16,
    Indices: types.uint32,
    Longs: types.int64,
    Floats: types.float32,
    Doubles: types.float64,
}


class _StructClass(type):
    pass


@dataclass_transform(kw_only_default=True)
class Struct(metaclass=_StructClass):
    """Subclasses annotate their fields. Kernels see arrays as flat, and may assign to numbers."""

    def __init__(self, **values: Any) -> None:
        words: list[int] = []
        for name, (kind, _) in _pointer_to(type(self)).fields.items():
            value = values[name] if name in values else getattr(self, name)
            setattr(self, name, value)  # which also keeps the memory alive
            if isinstance(kind, types.Array):
                if value.dtype != kind.dtype.name or not value.flags.c_contiguous:
                    raise TypeError(f"{name} must be contiguous {kind.dtype}, not {value.dtype}")
                words += [value.ctypes.data, value.size]
            elif isinstance(kind, _Pointer):
                words.append(value.address)
            else:
                words += (
                    struct.unpack("q", struct.pack("d", value)) if kind == types.float64 else [int(value)]
                )
        self._words = np.array(words, np.int64)
        self.address: int = self._words.ctypes.data

    def keep(self, referents: object) -> None:
        """Keep alive what a field holds only the addresses of."""
        self._referents = referents

    def current(self, name: str) -> int:
        """An integer field as kernels have left it."""
        return int(self._words[_pointer_to(type(self)).fields[name][1]])


class _Pointer(types.Type):  # type: ignore[misc]
    """Numba's type for a Struct. `fields` has each one's type and first word."""

    def __init__(self, name: str, fields: dict[str, tuple[Any, int]]) -> None:
        self.fields = fields
        super().__init__(f"Struct({name})")


@cache
def _pointer_to(cls: type) -> _Pointer:
    fields, word = {}, 0
    for name, hint in typing.get_type_hints(cls).items():
        if hint in _LANES:
            kind = types.Array(_LANES[hint], 1, "C")
        else:
            kind = (
                _pointer_to(hint)
                if issubclass(hint, Struct)
                else types.float64
                if hint is float
                else types.int64
            )
        fields[name] = kind, word
        word += 2 if isinstance(kind, types.Array) else 1
    return _Pointer(cls.__name__, fields)


@register_model(_Pointer)
class _PointerModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Pointer) -> None:
        super().__init__(manager, kind, I64.as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _Pointer

    def generic_resolve(self, kind: _Pointer, name: str) -> Any:
        return kind.fields[name][0] if name in kind.fields else None


def _field(b: Any, pointer: Any, word: int, value_type: Any) -> Any:
    return b.bitcast(b.gep(pointer, [I64(word)]), value_type.as_pointer())


def _get(ctx: Any, b: Any, owner: _Pointer, pointer: Any, name: str) -> Any:
    kind, word = owner.fields[name]
    if not isinstance(kind, types.Array):
        return b.load(_field(b, pointer, word, ctx.get_value_type(kind)))
    array, size = ctx.make_array(kind)(ctx, b), I64(kind.dtype.bitwidth // 8)
    data, length = (
        b.load(_field(b, pointer, word, array.data.type)),
        b.load(_field(b, pointer, word + 1, I64)),
    )
    ctx.populate_array(array, data=data, shape=[length], strides=[size], itemsize=size, meminfo=None)
    return array._getvalue()


def _set(ctx: Any, b: Any, signature: Any, args: Any, name: str) -> None:
    kind, word = signature.args[0].fields[name]
    value = ctx.cast(b, args[1], signature.args[1], kind)
    b.store(value, _field(b, args[0], word, value.type))


def _at(_: Any, cls: Any, address: Any) -> Typed:
    """The Struct of class `cls` that was packed at `address`."""
    return cls.instance_type(cls, types.int64), lambda ctx, b, _, args: b.inttoptr(args[1], I64.as_pointer())


lower_getattr_generic(_Pointer)(_get)
lower_setattr_generic(_Pointer)(_set)
typeof_impl.register(_StructClass)(lambda cls, _: types.TypeRef(_pointer_to(cls)))

Kind = TypeVar("Kind", bound=Struct)
at: Callable[[type[Kind], int], Kind] = operation(_at)
