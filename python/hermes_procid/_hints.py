"""The names of `typing` that annotations need, without importing it at run time.

That import would cost a program more than its first command does. The stand-ins keep
`typing.get_type_hints` working.
"""

TYPE_CHECKING: bool = False
if TYPE_CHECKING:
    from typing import Any, NoReturn, dataclass_transform
else:
    Any = NoReturn = object

    def dataclass_transform(**_options):
        return lambda cls: cls


__all__ = ["TYPE_CHECKING", "Any", "NoReturn", "dataclass_transform"]
