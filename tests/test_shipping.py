"""Packing and pushing a release. The S3 server is rclone, on loopback."""

import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path
from urllib.parse import quote

import pytest
from pyarrow import fs

import tunery
from helpers import ROOT, cli, conv, record, wait_for
from tunery.deploying.shipping import pack, push
from tunery.release.layout import release_files

KEY = "test-access-key"
SECRET = "se/cret+of@the-test"
CHECKSUM_VARIABLE = "AWS_REQUEST_CHECKSUM_CALCULATION"


@pytest.fixture(autouse=True)
def no_way_to_aws(monkeypatch):
    """Arrow's S3 client would otherwise look for credentials and regions on other hosts."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Two releases that differ in one time. Tests must not change them."""
    folder = tmp_path_factory.mktemp("shipping")
    releases = []
    for time_ms in (1.0, 0.5):
        record({conv(): {"A": 2.0, "B": time_ms}}, store=folder / "store", files={"gfx90a.model": b"weights" * 1000})
        releases.append(tunery.publish(store=folder / "store", out=folder / "out"))
    return releases


@pytest.fixture
def release(originals):
    """A copy that a test may change."""
    return shutil.copytree(originals[0], Path("releases", originals[0].name))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["r.tar", "r.tar.gz", "r.tar.xz"])
def test_an_archive_depends_on_the_contents_alone_and_unpacks_to_a_release(release, name):
    assert pack(release, name) == release.name
    copy = Path(shutil.copytree(release, "a copy"))
    for path in copy.rglob("*"):
        os.utime(path, (1e9, 1e9))
        path.chmod(0o700)
    pack(copy, f"other/again-{name}")
    assert Path(name).read_bytes() == Path(f"other/again-{name}").read_bytes()
    with tarfile.open(name) as archive:
        headers = {(member.mtime, member.uid, member.gid, member.uname, member.mode) for member in archive}
    assert headers == {(0, 0, 0, "", 0o644)}
    subprocess.run(["tar", "xf", name], check=True)
    assert tunery.verify(release.name) == []
    assert contents(release.name) == contents(release)


def test_the_command_packs_the_same_bytes_under_another_umask(release):
    pack(release, "r.tar.gz")
    done = cli("pack", release, "--out", "again.tar.gz", umask=0o077)
    assert done.stdout == f"{release.name}\n"
    archive = Path("again.tar.gz").read_bytes()
    assert archive == Path("r.tar.gz").read_bytes()
    time_in_gzip_header = archive[4:8]
    assert time_in_gzip_header == bytes(4)


def test_a_bad_name_for_an_archive_is_refused(release):
    with pytest.raises(tunery.InputError, match="must end in"):
        pack(release, "r.zip")
    with pytest.raises(tunery.InputError, match="inside the release"):
        pack(release, release / "r.tar")


def test_a_bad_destination_is_refused(release):
    with pytest.raises(tunery.InputError, match="inside the release"):
        push(release, release / "copy")
    Path("file").touch()
    with pytest.raises(tunery.InputError, match="is a file"):
        push(release, "file")
    with pytest.raises(tunery.InputError, match="odd://x"):
        push(release, "odd://x")
    assert CHECKSUM_VARIABLE not in os.environ


def test_a_changed_release_is_refused(release):
    (release / "mi210/miopen/gfx90a68.db.txt").write_text("edited")
    Path("r.tar").write_text("earlier")
    assert "gfx90a68.db.txt has changed" in cli("pack", release, "--out", "r.tar", expect=1).stderr
    with pytest.raises(tunery.Refused, match="has changed"):
        push(release, "copy")
    assert Path("r.tar").read_text() == "earlier"
    assert not Path("copy").exists()


def copier_that_fails_after(whole_files):
    """A stand-in for `shutil.copyfileobj`, which copies this many files and then breaks off within the next."""
    copied = 0

    def copy(source, target, _chunk_bytes):
        nonlocal copied
        if copied == whole_files:
            target.write(source.read(10))
            raise OSError("the link is down")
        target.write(source.read())
        copied += 1

    return copy


def test_a_push_that_stops_anywhere_is_no_release_and_is_finished_by_repeating_it(release, monkeypatch):
    current_folder = fs.SubTreeFileSystem(str(Path.cwd()), fs.LocalFileSystem())
    for whole_files in range(len(release_files(release)) + 1):
        copy = f"copy {whole_files}"
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "copyfileobj", copier_that_fails_after(whole_files))
            with pytest.raises(tunery.InputError, match="the link is down"):
                push(release, copy)
        with pytest.raises(tunery.InputError, match="not a release"):
            tunery.verify(copy)
        push(release, copy, filesystem=current_folder)
        assert contents(copy) == contents(release)


def test_a_push_overwrites_nothing_but_its_own_damaged_files(originals):
    first, second = originals
    push(first, Path("copy").resolve().as_uri())
    Path("copy/mi210/plans.parquet").write_text("damaged")
    push(first, "copy")
    with pytest.raises(tunery.Refused, match="holds another release"):
        push(second, "copy")
    assert contents("copy") == contents(first)
    Path("copy/manifest.json").unlink()
    before = contents("copy")
    with pytest.raises(tunery.Refused, match="not this release's"):
        push(second, "copy")
    assert contents("copy") == before


def find_rclone():
    rclone = shutil.which("rclone", path=f"{ROOT}/.venv/s3-server/bin:{os.environ['PATH']}")
    if rclone is None:
        pytest.skip("no rclone; .ci/install-s3-server installs one")
    if subprocess.run([rclone, "serve", "s3", "--help"], capture_output=True).returncode != 0:
        pytest.skip("this rclone has no `serve s3`; .ci/install-s3-server installs one that has")
    return rclone


@pytest.fixture
def s3(tmp_path):
    """A function that makes URIs of a server, which keeps its bucket in ./served/bucket."""
    rclone = find_rclone()
    Path("served/bucket").mkdir(parents=True)
    log = Path("server.log")
    log.touch()
    flags = ["--addr", "127.0.0.1:0", "--auth-key", f"{KEY},{SECRET}", "--config", "", "--log-file", log]
    with subprocess.Popen([rclone, "serve", "s3", "served", *flags], env={"HOME": str(tmp_path)}) as server:
        try:
            address = wait_for(lambda: re.search(r"127\.0\.0\.1:[1-9]\d*", log.read_text()))[0]

            def uri(path, user=""):
                return f"s3://{user}{path}?region=us-east-1&scheme=http&endpoint_override={address}"

            yield uri
        finally:
            server.terminate()


def test_pushing_to_a_real_s3_server(s3, originals, caplog, monkeypatch):
    first, second = originals
    done = cli("push", first, s3("bucket/models/v%201", f"{KEY}:{quote(SECRET, safe='')}@"))
    assert done.stdout == "s3://bucket/models/v%201\n"
    assert KEY not in done.stderr
    copy = Path("served/bucket/models/v 1")
    assert contents(copy) == contents(first)
    assert tunery.verify(copy) == []
    monkeypatch.setenv(CHECKSUM_VARIABLE, "when_required")
    server, path = fs.FileSystem.from_uri(s3("bucket/models/v%201/manifest.json"))
    with server.open_output_stream(path) as stream:  # an upload that was closed early
        stream.write(b"{")
    with caplog.at_level("INFO"):
        push(first, s3("bucket/models/v%201"))
        push(first, s3("bucket/models/v%201/"))
    files_sent = [message.split()[1] for message in caplog.messages]
    assert files_sent == ["1", "0"]
    with pytest.raises(tunery.Refused, match="holds another release"):
        push(second, s3("bucket/models/v%201"))
    assert contents(copy) == contents(first)


@pytest.mark.parametrize("users_setting", [None, "when_required"])
def test_a_push_leaves_the_environment_as_it_was(s3, release, users_setting, monkeypatch):
    if users_setting is not None:
        monkeypatch.setenv(CHECKSUM_VARIABLE, users_setting)
    push(release, s3("bucket/v1"))
    assert contents("served/bucket/v1") == contents(release)
    assert os.environ.get(CHECKSUM_VARIABLE) == users_setting


def test_failures_of_s3_are_named_without_credentials(s3, release):
    cases = {
        s3("bucket/v1", f"{KEY}:wrong-password@"): "SIGNATURE_DOES_NOT_MATCH|ACCESS_DENIED",
        s3("absent/v1"): "NO_SUCH_BUCKET",
        s3("bucket/v1", f"{KEY}:{SECRET}@"): "percent-encode",
        s3("bucket/v1", f"{KEY}:wrong password@"): "Cannot parse",
    }
    for uri, cause in cases.items():
        with pytest.raises(tunery.InputError, match=cause) as caught:
            push(release, uri)
        assert "/v1" in str(caught.value)
        assert not re.search(f"{KEY}|cret|wrong", str(caught.value))
    assert not contents("served")
