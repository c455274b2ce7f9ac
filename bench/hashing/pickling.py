"""cloudpickle, extended to deferred annotations (PEP 649) and lazy imports (PEP 810)."""

import io
import operator
import types
from annotationlib import Format, ForwardRef, get_annotations
from typing import Any

import cloudpickle


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ForwardRef):  # its state includes the module's entire namespace
            return ForwardRef, (value.__forward_arg__,)
        if type(value) is getattr(types, "LazyImportType", None):
            return operator.getitem, ([value.resolve()], 0)
        if isinstance(value, types.FunctionType):
            try:
                get_annotations(value)
            except NameError:  # cloudpickle evaluates them, and fails on a TYPE_CHECKING import
                value.__annotations__ = get_annotations(value, format=Format.STRING)
        return super().reducer_override(value)


def pickle_by_value(value: object) -> bytes:
    """Pickle `value`, including the code of functions and classes that cannot be imported."""
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()
