"""Frozen values that act as dataclasses, without the slow import of `dataclasses`."""

from ._hints import Any, NoReturn, dataclass_transform


class _FromDataclass:
    """An attribute that `dataclasses.asdict`, `replace` and `pprint` look for, made on demand."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: "type[Frozen]") -> object:
        import dataclasses

        model = dataclasses.make_dataclass(owner.__name__, _field_types(owner), frozen=True)
        attribute = getattr(model, self._name)
        setattr(owner, self._name, attribute)
        return attribute


def _field_types(cls: "type[Frozen]") -> list[tuple[str, Any]]:
    types = cls.__init__.__annotations__
    return [(name, types.get(name, object)) for name in cls.__match_args__]


@dataclass_transform(frozen_default=True)
class Frozen:
    """A subclass names its fields in `__match_args__`, and sets them through `vars(self)`."""

    __match_args__: tuple[str, ...] = ()
    __dataclass_fields__: Any = _FromDataclass()
    __dataclass_params__: Any = _FromDataclass()

    def _values(self) -> tuple[object, ...]:
        return tuple(getattr(self, name) for name in self.__match_args__)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return self._values() == other._values()

    def __hash__(self) -> int:
        return hash(self._values())

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in self.__match_args__)
        return f"{type(self).__name__}({fields})"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        from dataclasses import FrozenInstanceError

        raise FrozenInstanceError(f"cannot change the field {name!r}")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    def __replace__(self, **changes: object) -> Any:
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **changes)
        return changed

    def __setstate__(self, state: dict[str, object] | list[object]) -> None:
        # A pickle of 0.3.0 has the fields' values as a list.
        if isinstance(state, list):
            state = dict(zip(self.__match_args__, state, strict=True))
        vars(self).update(state)
