"""`List`: the growable list behind TensorArray, TensorFlow's lists and the gradient tape."""

from __future__ import annotations

from typing import Any

from anabranch.ir.graph import Value
from anabranch.ir.types import ListType, TensorType, Type, forget_sizes
from anabranch.tracing import intrinsics
from anabranch.tracing.scopes import ListHandle, bind
from anabranch.tracing.shapes import as_index
from anabranch.tracing.tensor import Tensor, constant_value


class List(ListHandle):
    """An immutable list of tensors or of lists, concrete or symbolic."""

    __slots__ = ()

    @staticmethod
    def empty(element: Type | None = None) -> List:
        """`element` lets the list be read before it is written. Writes may still widen it."""
        return bind(intrinsics.list_empty, element=element and forget_sizes(element))

    @property
    def element_type(self) -> Type | None:
        assert isinstance(self._value.type, ListType)
        return self._value.type.element

    def length(self) -> Tensor:
        return bind(intrinsics.list_length, self)

    def resize(self, length: Any) -> List:
        return bind(intrinsics.list_resize, self, as_index(length))

    def has(self, index: Any) -> Tensor:
        return bind(intrinsics.list_has, self, as_index(index))

    def get(self, index: Any) -> Any:
        return bind(intrinsics.list_get, self, as_index(index))

    def set(self, index: Any, item: Any) -> List:
        return bind(intrinsics.list_set, self, as_index(index), item)

    def clear(self, index: Any) -> List:
        return bind(intrinsics.list_clear, self, as_index(index))

    def append(self, item: Any) -> List:
        return self.set(self.length(), item)

    def __repr__(self) -> str:
        return f"List({self.element_type})"

    def staged(self) -> Value:
        value, element = self._value, self.element_type
        staged = List.empty(element).resize(value.constant.length)
        for index in range(value.constant.length):
            item = value.constant.get(index)
            if item is not None and element is not None:
                is_tensor = isinstance(element, TensorType)
                staged = staged.set(
                    index, constant_value(item) if is_tensor else Value(element, constant=item)
                )
        return staged._value
