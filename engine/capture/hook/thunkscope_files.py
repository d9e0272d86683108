"""Finds a module's files in a dump directory, and writes the hook's own files."""

from __future__ import annotations

import codecs
import dataclasses
import functools
import os
import re
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

PROGRAM_SUFFIX = re.compile(r"\.(sm_[\d.a-z]+_gpu|[^.]+)_after_optimizations\.txt$")
# XLA uses such a module name in file names verbatim.
VERBATIM_NAME = re.compile(r"[\w.-]{1,180}", re.ASCII)
QUOTED_STRING = rb'"((?:[^"\\]|\\.)*)"'
SOURCE_FILE_ATTRIBUTE = re.compile(rb"source_file=" + QUOTED_STRING)
FILE_NAME_TABLE = re.compile(rb"^FileNames\n((?:\d+ .*\n)*)", re.MULTILINE)


@dataclasses.dataclass
class Dump:
    """One module's files. `program` is the path of its optimized HLO."""

    program: Path

    def get_path(self, suffix: str) -> Path:
        return self.program.with_name(PROGRAM_SUFFIX.sub(f".{suffix}", self.program.name))

    @functools.cached_property
    def uses_queues(self) -> bool:
        text = self.program.read_bytes()
        return b" infeed(" in text or b" outfeed(" in text

    @functools.cached_property
    def has_loops(self) -> bool:
        return b" while(" in self.program.read_bytes()


class DumpFinder:
    """Finds an executable's dump in constant time, once its device kind's suffix is known."""

    def __init__(self) -> None:
        self.suffix_by_device_kind: dict[str, str] = {}

    def find_dump(self, directory: Path, executable: Any) -> Dump | None:
        """Returns None if the user's XLA_FLAGS exclude the module from the dump."""
        prefix = f"module_{get_module_id(executable):04d}."
        name = executable.hlo_modules()[0].name
        device_kind = executable.local_devices()[0].device_kind
        suffix = self.suffix_by_device_kind.get(device_kind)
        if suffix is not None and VERBATIM_NAME.fullmatch(name):
            path = directory / f"{prefix}{name}{suffix}"
            return Dump(path) if path.exists() else None
        for path in list_programs(directory, prefix):
            if match := PROGRAM_SUFFIX.search(path.name):
                self.suffix_by_device_kind[device_kind] = match[0]
                return Dump(path)
        return None


def list_programs(directory: Path, prefix: str = "") -> Iterator[Path]:
    return directory.glob(f"{prefix}*_after_optimizations.txt")


def get_module_id(executable: Any) -> int:
    """Decodes field 5 of the HloModuleProto by hand, since JAX does not depend on protobuf."""
    proto: bytes = executable.hlo_modules()[0].as_serialized_hlo_module_proto()
    offset = 0

    def read_varint() -> int:
        nonlocal offset
        value = shift = 0
        while True:
            value |= (proto[offset] & 0x7F) << shift
            offset, shift = offset + 1, shift + 7
            if proto[offset - 1] < 0x80:
                return value

    # Fields are serialized in order of number, and those before the id are length-delimited.
    while (field_number := read_varint() >> 3) < 5:
        length = read_varint()
        offset += length
    return read_varint() if field_number == 5 else 0


def create_private_file(path: Path) -> BinaryIO:
    """Opens `path` for writing with mode 0600. The umask belongs to the script."""
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))


def write_private_file(path: Path, content: bytes) -> None:
    with create_private_file(path) as file:
        file.write(content)


def get_available_bytes(directory: Path) -> int:
    """Half of the free disk space: the rest is reserved for the script's own checkpoints."""
    return shutil.disk_usage(directory).free // 2


def write_npz(path: Path, arrays: Iterable[tuple[str, Any]]) -> None:
    """Writes `path` atomically, with one array in memory at a time."""
    temporary_path = path.with_suffix(".partial")
    try:
        with create_private_file(temporary_path) as file, zipfile.ZipFile(file, "w") as archive:
            for key, value in arrays:
                if value.nbytes > get_available_bytes(path.parent):
                    raise OSError(f"{path.name} would use over half of the free disk space")
                # A copy, since a view of JAX's buffer would prevent its donation.
                array = np.array(value, order="C")
                if array.dtype.type.__module__ != "numpy":
                    array = array.view(f"V{array.itemsize}")
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def copy_sources(program: Path, output_directory: Path) -> None:
    """Copies each source file that `program` names to the same path under `output_directory`."""
    text = program.read_bytes()
    table = FILE_NAME_TABLE.search(text)
    names = re.findall(QUOTED_STRING, table[1]) if table else SOURCE_FILE_ATTRIBUTE.findall(text)
    for name in set(names):
        source = Path(os.fsdecode(codecs.decode(name, "unicode_escape").encode("latin-1")))
        parts = [part for part in source.parts if part not in (source.anchor, "..")]
        destination = output_directory.joinpath(*parts)
        if source.is_file() and not destination.exists():
            for depth in range(len(parts)):
                output_directory.joinpath(*parts[:depth]).mkdir(0o700, exist_ok=True)
            write_private_file(destination, source.read_bytes())
