"""Taking a release elsewhere: as one archive, or to a file system that Arrow can reach."""

import gzip
import lzma
import os
import re
import shutil
import tarfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Literal
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from tunery.errors import InputError, Refused, log
from tunery.release.layout import MANIFEST, intact_release, release_files, release_name
from tunery.support.files import StrPath, replacing

# Not xopen's, which takes whichever gzip library is installed, and they give different bytes.
_COMPRESSORS: dict[tuple[str, ...], Callable[[BinaryIO], AbstractContextManager[Any]]] = {
    (".tar",): nullcontext,
    (".tar.gz", ".tgz"): lambda file: gzip.GzipFile("", "wb", 6, file, mtime=0),
    (".tar.xz",): partial(lzma.LZMAFile, mode="wb"),
}
_STAGED_MANIFEST = f".{MANIFEST}.tmp"
_CHUNK_BYTES = 8 << 20
_USER = re.compile(r"(?<=://)([^/:@]*):(.*)@", re.DOTALL)
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


def _keep_out(path: StrPath, root: Path) -> None:
    if root in Path(path).resolve().parents:
        raise InputError(f"{path} is inside the release, which must not change")


def pack(release: StrPath, out: StrPath) -> str:
    """Write a tar archive whose bytes depend on the release alone. Returns the name of the folder in it."""
    root, out = intact_release(release), Path(out)
    compressor = next((own for endings, own in _COMPRESSORS.items() if out.name.lower().endswith(endings)), None)
    if not compressor:
        raise InputError(f"{out}: the name must end in one of {', '.join(sum(_COMPRESSORS, ()))}")
    if out.is_dir():
        raise InputError(f"{out}: is a folder, and a file is needed")
    _keep_out(out, root)
    folder = release_name(root)
    with (
        replacing(out) as staged,
        staged.open("wb") as raw,
        compressor(raw) as stream,
        tarfile.open(fileobj=stream, mode="w|", format=tarfile.PAX_FORMAT, encoding="utf-8") as archive,
    ):
        for name in [*release_files(root), MANIFEST]:
            member = tarfile.TarInfo(f"{folder}/{name}")  # mode 644, owner 0 and time 0
            member.size = (root / name).stat().st_size
            with (root / name).open("rb") as file:
                archive.addfile(member, file)
    return folder


def _public(uri: str) -> str:
    """Without the user, the password and the options, which may hold tokens."""
    return _USER.sub("", uri).partition("?")[0] if "://" in uri else uri


def _scrubbed(message: str, uri: str) -> str:
    message = message.replace(uri, _public(uri))
    given = user.groups() if (user := _USER.search(uri)) else ()
    secrets = {*given, *map(unquote, given), *(os.environ.get(name, "") for name in _SECRET_VARIABLES)}
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", message)
    return message


class _Copy:
    """The folder that a release is pushed to."""

    def __init__(self, root: Path, filesystem: fs.FileSystem, path: str, shown: str) -> None:
        self._root, self._fs, self._path, self._shown = root, filesystem, path.rstrip("/"), shown
        # There an object appears only once it is closed, and making a folder or moving a file adds stray objects.
        self._is_s3 = filesystem.type_name == "s3"

    def _names(self) -> set[str]:
        if self._fs.get_file_info(self._path).is_file:
            raise InputError(f"{self._shown}: is a file, and a folder is needed")
        found = self._fs.get_file_info(fs.FileSelector(self._path, allow_not_found=True, recursive=True))
        return {info.path.removeprefix(f"{self._path}/") for info in found if info.is_file} - {_STAGED_MANIFEST}

    def _state(self, name: str) -> Literal["same", "cut short", "different"]:
        stream = self._fs.open_input_stream(f"{self._path}/{name}", compression=None)
        with stream as theirs, (self._root / name).open("rb") as ours:
            while chunk := theirs.read(_CHUNK_BYTES):
                if chunk != ours.read(len(chunk)):
                    return "different"
            return "cut short" if ours.read(1) else "same"

    def _send(self, name: str, target: str) -> None:
        path = f"{self._path}/{target}"
        if not self._is_s3:
            self._fs.create_dir(path.rpartition("/")[0])
        with (self._root / name).open("rb") as ours, self._fs.open_output_stream(path, compression=None) as theirs:
            shutil.copyfileobj(ours, theirs, _CHUNK_BYTES)

    def _lacking(self) -> list[str]:
        """The files that are yet to be sent. Raises Refused if the folder holds anything else."""
        present, names = self._names(), [*release_files(self._root), MANIFEST]
        states = {name: self._state(name) for name in names if name in present}
        if states.get(MANIFEST) == "different":
            raise Refused(f"{self._shown} holds another release; push to a new folder")
        # Under our own manifest, a file that differs is a damaged one of ours.
        ours = states.get(MANIFEST) == "same"
        foreign = present - {name for name, state in states.items() if ours or state != "different"}
        if foreign:
            raise Refused(f"{self._shown} holds files that are not this release's, such as {min(foreign)}")
        return [name for name in names if states.get(name) != "same"]

    def complete(self) -> int:
        """Returns the number of files sent."""
        lacking = self._lacking()
        files = [name for name in lacking if name != MANIFEST]
        for name in files:
            self._send(name, name)
        # Reading all back also notices another push to this folder, since Arrow has no conditional write.
        if files and (spoilt := set(self._lacking()) - {MANIFEST}):
            raise Refused(f"{self._shown}: {min(spoilt)} does not read back as it was sent; push again")
        if MANIFEST in lacking and self._is_s3:
            self._send(MANIFEST, MANIFEST)
        elif MANIFEST in lacking:
            self._send(MANIFEST, _STAGED_MANIFEST)
            self._fs.move(f"{self._path}/{_STAGED_MANIFEST}", f"{self._path}/{MANIFEST}")
        return len(lacking)


def push(release: StrPath, uri: StrPath, *, filesystem: fs.FileSystem | None = None) -> str:
    """Make `uri` a copy of the release, the manifest last. Returns the URI without credentials.

    With `filesystem`, `uri` is a path in it. A push that was interrupted is finished by repeating it.
    """
    root, path = intact_release(release), os.fspath(uri)
    uri, shown = path, _public(path)
    if not uri:
        raise InputError("the URI is empty; expected one such as s3://bucket/folder, or a folder")
    if (user := _USER.search(uri)) and re.search(r"[/?#@]", user[2]):
        raise InputError(f"{shown}: percent-encode the password in the URI, or set AWS_SECRET_ACCESS_KEY instead")
    try:
        if filesystem is None:
            # Many S3 servers refuse the trailing checksums that AWS's client sends. Reading back does their job.
            os.environ.setdefault("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
            filesystem, path = fs.FileSystem.from_uri(uri if "://" in uri else Path(uri).resolve())
        if filesystem.type_name == "local":
            _keep_out(path, root)
        sent = _Copy(root, filesystem, path, shown).complete()
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot push to {shown}: {_scrubbed(str(error), uri)}") from None
    log.info("Sent %d files of %s%s", sent, release_name(root), "" if sent else ": it is there already")
    return shown
