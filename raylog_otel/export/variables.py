"""Reads `OTEL_*` variables by the specification's rule: warn of a value that is no use, and go on.

They are shared with the SDKs of the user's own programs, so no such value may stop the shipping.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from raylog_otel.config import SettingError, clean, switch

# The specification has milliseconds, and Python's SDK seconds. No request can count on less.
_MOST_SECONDS = 300
_NUMBER = re.compile(r"\+?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|inf(?:inity)?)", re.I | re.A)


@dataclass(frozen=True, slots=True)
class Variables:
    """Looks a setting up under each prefix in turn. An empty variable counts as unset."""

    environ: Mapping[str, str]
    prefixes: tuple[str, ...] = ("",)
    warnings: dict[str, str] = field(default_factory=dict)  # At most one for each variable.

    def under(self, *prefixes: str) -> "Variables":
        """Its warnings are added to these."""
        return Variables(self.environ, prefixes, self.warnings)

    def warn(self, name: str, text: str) -> None:
        self.warnings.setdefault(name, f"{name} {text}")

    def get(self, setting: str) -> tuple[str, str]:
        """The variable that decides, and its value."""
        return next(self._set(setting), (self.prefixes[-1] + setting, ""))

    def choice(self, setting: str, choices: tuple[str, ...]) -> tuple[str, str]:
        """The first variable that holds one of the choices, and that choice; or else ""."""
        for name, value in self._set(setting):
            if value.lower() in choices:
                return name, value.lower()
            self._ignore(name, value, f"use {' or '.join(choices[:2])}")
        return "", ""

    def switch(self, setting: str) -> bool:
        name, value = self.get(setting)
        try:
            return switch(value or "false")
        except ValueError as error:
            self.warn(name, f"is {value!r}, which counts as false: {error}")
            return False

    def duration_s(self, setting: str, default: float, *, is_timeout: bool = False) -> float:
        for name, value in self._set(setting):
            if not _NUMBER.fullmatch(value):
                self._ignore(name, value, f"use milliseconds, such as {default * 1000:.0f}")
            elif is_timeout and 0 < (number := float(value)) <= _MOST_SECONDS:
                self.warn(
                    name,
                    f"is {value}, too little for milliseconds, so it is taken for seconds, as by "
                    f"Python's SDK: other SDKs need {number * 1000:.0f}",
                )
                return number
            else:
                return float(value) / 1000
        return default

    def pem_file(self, setting: str, label: bytes, *, or_folder: bool = False) -> Path | None:
        """A wrong file is an error, since going on without it would change whom to trust."""
        name, value = self.get(setting)
        if not value:
            return None
        if "-----BEGIN" in value or len(value) > 1024:
            raise SettingError(f"{name} must be the path of a PEM file, not its content")
        path = absolute_path(value)
        if or_folder and os.path.isdir(path):
            return path
        try:
            with path.open("rb") as file:
                content = file.read(1024 * 1024)
        except OSError as error:
            raise SettingError(f"{name} ({path}) cannot be read: {error.strerror}") from None
        if label + b"-----" not in content or b"ENCRYPTED" in content:
            raise SettingError(f"{name} ({path}) holds no unencrypted PEM {label.decode().lower()}")
        return path

    def _set(self, setting: str) -> Iterator[tuple[str, str]]:
        for prefix in self.prefixes:
            if value := clean(self.environ.get(prefix + setting, "")):
                yield prefix + setting, value

    def _ignore(self, name: str, value: str, fix: str) -> None:
        self.warn(name, f"is {value!r}, which is ignored: {fix}")


def absolute_path(text: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(text)))
