"""The JSON file that says what a folder holds, and in which version of its format."""

import dataclasses
import json
import typing
from pathlib import Path
from typing import Any, ClassVar, Self

from hyper_mt.errors import UserError
from hyper_mt.support.files import atomic_file


@dataclasses.dataclass(frozen=True)
class Described:
    """A folder whose other fields are stored in its manifest.

    A field that a later version adds has a default, which is what the earlier versions meant.
    """

    MANIFEST: ClassVar[str]
    FORMAT: ClassVar[int]

    path: Path

    @classmethod
    def is_at(cls, path: Path) -> bool:
        return (path / cls.MANIFEST).is_file()

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            fields = json.loads((path / cls.MANIFEST).read_bytes())
            version = fields.pop("format")
            if version <= cls.FORMAT:
                folder = cls(path, **fields)
                folder.check()
                return folder
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{path / cls.MANIFEST} is damaged ({error}): mend it, or restore it from a copy"
            ) from None
        raise UserError(
            f"{path} has format {version}, which this hyper_mt does not know: upgrade it"
        )

    def check(self) -> None:
        """Raise ValueError if a field cannot be right."""
        for field in self._stored():
            kind: Any = typing.get_origin(field.type) or field.type
            if not isinstance(getattr(self, field.name), kind):
                raise ValueError(f"{field.name} is of the wrong kind")

    def save(self) -> None:
        fields = {field.name: getattr(self, field.name) for field in self._stored()}
        text = json.dumps(
            {"format": self.FORMAT, **fields}, indent=2, ensure_ascii=False, default=str
        )
        with atomic_file(self.path / self.MANIFEST) as file:
            file.write(text.encode(errors="replace") + b"\n")

    def _stored(self) -> list[dataclasses.Field[Any]]:
        """No place is stored, so a folder can be moved, and names nothing outside itself."""
        return [f for f in dataclasses.fields(self) if not isinstance(getattr(self, f.name), Path)]
