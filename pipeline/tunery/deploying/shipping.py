"""Taking a release elsewhere: as one archive, or to a file system that Arrow can reach."""

import gzip
import lzma
import os
import re
import shutil
import tarfile
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from tunery.errors import InputError, Refused, log
from tunery.release.layout import intact_release, release_files, release_name
from tunery.release.manifest import MANIFEST
from tunery.support.files import StrPath, replacing

_Compressor = Callable[[BinaryIO], AbstractContextManager[Any]]

_STAGED_MANIFEST = f".{MANIFEST}.tmp"
_CHUNK_BYTES = 8 << 20
_CREDENTIALS = re.compile(r"(?<=://)(?P<user>[^/:@]*):(?P<password>.*)@", re.DOTALL)
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_CHECKSUM_VARIABLE = "AWS_REQUEST_CHECKSUM_CALCULATION"
# Keeps one thread from removing that variable while another still needs it.
_CHECKSUM_VARIABLE_LOCK = threading.Lock()


def _gzipped(file: BinaryIO) -> gzip.GzipFile:
    """The header gets no name and no time, so that the bytes depend on the contents alone."""
    return gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file, mtime=0)


# xopen is not used here. It takes whichever gzip library is installed, and they give different bytes.
_COMPRESSORS: dict[str, _Compressor] = {
    ".tar": nullcontext,
    ".tar.gz": _gzipped,
    ".tgz": _gzipped,
    ".tar.xz": partial(lzma.LZMAFile, mode="wb"),
}


def _compressor_for(archive: Path) -> _Compressor:
    for ending, compressor in _COMPRESSORS.items():
        if archive.name.lower().endswith(ending):
            return compressor
    raise InputError(f"{archive}: the name must end in one of {', '.join(_COMPRESSORS)}")


def _require_outside(path: StrPath, release: Path) -> None:
    if release in Path(path).resolve().parents:
        raise InputError(f"{path} is inside the release, which must not change")


def pack(release: StrPath, out: StrPath) -> str:
    """Write a release as one tar archive.

    The archive's bytes depend on the release's contents alone, and not on its files' times, owners or modes. The
    archive appears whole or not at all.

    Args:
        release: The release's folder, such as `tunery-releases/current`.
        out: The archive to write or replace. Its name ends in `.tar`, `.tar.gz`, `.tgz` or `.tar.xz`, which chooses
            the compression.

    Returns:
        The name of the one folder in the archive, which is the release's name.

    Raises:
        InputError: `release` is not a release, or `out` has another ending, is a folder or is inside the release.
        Refused: The release has been changed since it was published.
    """
    root = intact_release(release)
    out = Path(out)
    compressor = _compressor_for(out)
    if out.is_dir():
        raise InputError(f"{out}: is a folder, and a file is needed")
    _require_outside(out, root)
    folder = release_name(root)
    with (
        replacing(out) as staged,
        staged.open("wb") as raw,
        compressor(raw) as stream,
        tarfile.open(fileobj=stream, mode="w|", format=tarfile.PAX_FORMAT, encoding="utf-8") as archive,
    ):
        for name in [*release_files(root), MANIFEST]:
            member = tarfile.TarInfo(f"{folder}/{name}")  # its defaults are mode 644, owner 0 and time 0
            member.size = (root / name).stat().st_size
            with (root / name).open("rb") as file:
                archive.addfile(member, file)
    return folder


def _without_credentials(uri: str) -> str:
    """The URI without its user, its password and its options, which may hold tokens."""
    if "://" not in uri:
        return uri
    return _CREDENTIALS.sub("", uri).partition("?")[0]


def _without_secrets(message: str, uri: str) -> str:
    """An error's message with the credentials of the URI and of the environment blanked out."""
    secrets = {os.environ.get(name, "") for name in _SECRET_VARIABLES}
    if credentials := _CREDENTIALS.search(uri):
        for text in credentials.groups():
            secrets |= {text, unquote(text)}
    secrets.discard("")
    message = message.replace(uri, _without_credentials(uri))
    # The longest go first, because one secret may contain another.
    for secret in sorted(secrets, key=len, reverse=True):
        message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", message)
    return message


@contextmanager
def _optional_checksums_off() -> Iterator[None]:
    """An S3 file system that is made in this block sends no trailing checksums, unless the user's environment asks.

    Many S3 servers refuse them, and a push reads its files back instead. Arrow has no option for this, so it takes an
    environment variable. AWS's SDK reads that once, when it constructs a client's configuration, and Arrow does that
    while it makes the file system. So the variable can be removed again at once.
    """
    with _CHECKSUM_VARIABLE_LOCK:
        if _CHECKSUM_VARIABLE in os.environ:
            yield
            return
        os.environ[_CHECKSUM_VARIABLE] = "when_required"
        try:
            yield
        finally:
            del os.environ[_CHECKSUM_VARIABLE]


def _open_file_system(uri: str) -> tuple[fs.FileSystem, str]:
    """The file system of a URI or of a local folder, and the path within it."""
    if "://" not in uri:
        filesystem, path = fs.FileSystem.from_uri(Path(uri).resolve())
    else:
        with _optional_checksums_off():
            filesystem, path = fs.FileSystem.from_uri(uri)
    return filesystem, path


class _FileState(Enum):
    """How a file at the destination compares with the release's file of that name."""

    SAME = auto()
    CUT_SHORT = auto()
    DIFFERENT = auto()


class _Destination:
    """The folder that a release is pushed to. `label` names it in messages."""

    def __init__(self, release: Path, filesystem: fs.FileSystem, path: str, label: str) -> None:
        self._release = release
        self._filesystem = filesystem
        self._path = path.rstrip("/")
        self._label = label
        # On S3, an object appears only once it is closed, and making a folder or moving a file adds stray objects.
        self._is_s3 = filesystem.type_name == "s3"

    def _present_files(self) -> set[str]:
        if self._filesystem.get_file_info(self._path).is_file:
            raise InputError(f"{self._label}: is a file, and a folder is needed")
        everything = fs.FileSelector(self._path, allow_not_found=True, recursive=True)
        paths = [info.path for info in self._filesystem.get_file_info(everything) if info.is_file]
        names = {path.removeprefix(f"{self._path}/") for path in paths}
        return names - {_STAGED_MANIFEST}

    def _compare(self, name: str) -> _FileState:
        with (
            self._filesystem.open_input_stream(f"{self._path}/{name}", compression=None) as copy,
            (self._release / name).open("rb") as original,
        ):
            while chunk := copy.read(_CHUNK_BYTES):
                if chunk != original.read(len(chunk)):
                    return _FileState.DIFFERENT
            if original.read(1):
                return _FileState.CUT_SHORT
            return _FileState.SAME

    def _unsent_files(self) -> list[str]:
        """The files that are missing or damaged. Raises Refused if the folder holds anything that is not ours."""
        present = self._present_files()
        names = [*release_files(self._release), MANIFEST]
        states = {name: self._compare(name) for name in names if name in present}
        if states.get(MANIFEST) is _FileState.DIFFERENT:
            raise Refused(f"{self._label} holds another release; push to a new folder")
        foreign = present - set(names)
        # Beside our manifest, a file that differs is a damaged one of ours. Without it, it may be someone else's.
        if states.get(MANIFEST) is not _FileState.SAME:
            foreign |= {name for name, state in states.items() if state is _FileState.DIFFERENT}
        if foreign:
            raise Refused(f"{self._label} holds files that are not this release's, such as {min(foreign)}")
        return [name for name in names if states.get(name) is not _FileState.SAME]

    def _send(self, name: str, *, to: str) -> None:
        path = f"{self._path}/{to}"
        if not self._is_s3:
            self._filesystem.create_dir(path.rpartition("/")[0])
        with (
            (self._release / name).open("rb") as original,
            self._filesystem.open_output_stream(path, compression=None) as copy,
        ):
            shutil.copyfileobj(original, copy, _CHUNK_BYTES)

    def _check_sent_files(self) -> None:
        """Read everything back. This also notices another push to the folder, as Arrow has no conditional write."""
        damaged = set(self._unsent_files()) - {MANIFEST}
        if damaged:
            raise Refused(f"{self._label}: {min(damaged)} does not read back as it was sent; push again")

    def _send_manifest(self) -> None:
        """The manifest is what makes the folder a release, so it must appear whole."""
        if self._is_s3:
            self._send(MANIFEST, to=MANIFEST)
        else:
            self._send(MANIFEST, to=_STAGED_MANIFEST)
            self._filesystem.move(f"{self._path}/{_STAGED_MANIFEST}", f"{self._path}/{MANIFEST}")

    def complete(self) -> int:
        """Send what the folder lacks, with the manifest last. Returns the number of files sent."""
        unsent = self._unsent_files()
        data_files = [name for name in unsent if name != MANIFEST]
        for name in data_files:
            self._send(name, to=name)
        if data_files:
            self._check_sent_files()
        if MANIFEST in unsent:
            self._send_manifest()
        return len(unsent)


def push(release: StrPath, uri: StrPath, *, filesystem: fs.FileSystem | None = None) -> str:
    """Copy a release to an object store or to another folder.

    The files are read back, and the manifest is sent last, so the copy is not a release until it is whole. A push that
    was interrupted is finished by repeating it. Nothing is overwritten but damaged files of this same release.

    Args:
        release: The release's folder, such as `tunery-releases/current`.
        uri: The folder that becomes the copy: a local path, or a URI that Arrow knows, such as `s3://bucket/folder`.
            Credentials come from the URI or from the service's usual places, and never appear in messages.
        filesystem: An Arrow file system that is already set up. `uri` is then a path within it.

    Returns:
        The URI without its credentials and options.

    Raises:
        InputError: `release` is not a release, or `uri` is malformed, is a file, is inside the release or cannot be
            written to.
        Refused: The release has been changed since it was published, the folder holds another release or other files,
            or a file does not read back as it was sent.
    """
    root = intact_release(release)
    uri = os.fspath(uri)
    label = _without_credentials(uri)
    if not uri:
        raise InputError("the URI is empty; expected one such as s3://bucket/folder, or a folder")
    credentials = _CREDENTIALS.search(uri)
    if credentials and re.search(r"[/?#@]", credentials["password"]):
        raise InputError(f"{label}: percent-encode the password in the URI, or set AWS_SECRET_ACCESS_KEY instead")
    try:
        if filesystem is None:
            filesystem, path = _open_file_system(uri)
        else:
            path = uri
        if filesystem.type_name == "local":
            _require_outside(path, root)
        sent = _Destination(root, filesystem, path, label).complete()
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot push to {label}: {_without_secrets(str(error), uri)}") from None
    if sent:
        log.info("Sent %d files of %s", sent, release_name(root))
    else:
        log.info("Sent 0 files of %s: it is there already", release_name(root))
    return label
