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

KEY, SECRET = "test-access-key", "se/cret+of@the-test"


@pytest.fixture(autouse=True)
def no_way_to_aws(monkeypatch):
    """Arrow's S3 client would otherwise look for credentials and regions on other hosts."""
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    settings = {"EC2_METADATA_DISABLED": "true", "ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET}
    settings |= {"REGION": "us-east-1", "CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("shipping"), []
    for time_ms in (1.0, 0.5):
        record({conv(): {"A": 2.0, "B": time_ms}}, store=folder / "store", files={"gfx90a.model": b"weights" * 1000})
        made.append(tunery.publish(store=folder / "store", out=folder / "out"))
    return made


@pytest.fixture
def release(originals):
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
    if name == "r.tar.gz":
        assert cli("pack", copy, "--out", f"other/again-{name}", umask=0o077).stdout == f"{release.name}\n"
    else:
        pack(copy, f"other/again-{name}")
    assert Path(name).read_bytes() == Path(f"other/again-{name}").read_bytes()
    with tarfile.open(name) as archive:
        assert {(m.mtime, m.uid, m.gid, m.uname, m.mode) for m in archive} == {(0, 0, 0, "", 0o644)}
    assert not name.endswith("gz") or Path(name).read_bytes()[4:8] == bytes(4), "gzip's own time"
    subprocess.run(["tar", "xf", name], check=True)
    assert tunery.verify(release.name) == []
    assert contents(release.name) == contents(release)


def test_a_changed_release_and_a_bad_target_are_refused(release):
    for out, cause in (("r.zip", "must end in"), (release / "r.tar", "inside the release")):
        with pytest.raises(tunery.InputError, match=cause):
            pack(release, out)
    Path("file").touch()
    for uri, cause in ((release / "copy", "inside the release"), ("file", "is a file"), ("odd://x", "odd://x")):
        with pytest.raises(tunery.InputError, match=cause):
            push(release, uri)
    (release / "mi210/miopen/gfx90a68.db.txt").write_text("edited")
    Path("r.tar").write_text("earlier")
    assert "gfx90a68.db.txt has changed" in cli("pack", release, "--out", "r.tar", expect=1).stderr
    with pytest.raises(tunery.Refused, match="has changed"):
        push(release, "copy")
    assert Path("r.tar").read_text() == "earlier"
    assert not Path("copy").exists()


def test_a_push_that_stops_anywhere_is_no_release_and_is_finished_by_repeating_it(release, monkeypatch):
    copy = shutil.copyfileobj
    for stop in range(len(release_files(release)) + 1):
        left = iter(range(stop))

        def failing(source, target, size, left=left):
            if next(left, None) is None:
                target.write(source.read(10))
                raise OSError("the link is down")
            copy(source, target, size)

        with monkeypatch.context() as patch, pytest.raises(tunery.InputError, match="the link is down"):
            patch.setattr(shutil, "copyfileobj", failing)
            push(release, f"copy {stop}")
        with pytest.raises(tunery.InputError, match="not a release"):
            tunery.verify(f"copy {stop}")
        push(release, f"copy {stop}", filesystem=fs.SubTreeFileSystem(str(Path.cwd()), fs.LocalFileSystem()))
        assert contents(f"copy {stop}") == contents(release)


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


@pytest.fixture
def s3(tmp_path):
    """Makes URIs of a server that keeps its bucket in ./served/bucket."""
    rclone = shutil.which("rclone", path=f"{ROOT}/.venv/s3-server/bin:{os.environ['PATH']}")
    if not rclone or subprocess.run([rclone, "serve", "s3", "--help"], capture_output=True).returncode:
        pytest.skip("no rclone with `serve s3`; .ci/install-s3-server installs one")
    Path("served/bucket").mkdir(parents=True)
    log = Path("server.log")
    log.touch()
    flags = ["--addr", "127.0.0.1:0", "--auth-key", f"{KEY},{SECRET}", "--config", "", "--log-file", log]
    with subprocess.Popen([rclone, "serve", "s3", "served", *flags], env={"HOME": str(tmp_path)}) as server:
        try:
            address = wait_for(lambda: re.search(r"127\.0\.0\.1:[1-9]\d*", log.read_text()))[0]
            yield (lambda path, user="": f"s3://{user}{path}?region=us-east-1&scheme=http&endpoint_override={address}")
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
    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
    server, path = fs.FileSystem.from_uri(s3("bucket/models/v%201/manifest.json"))
    with server.open_output_stream(path) as stream:  # an upload that was closed early
        stream.write(b"{")
    with caplog.at_level("INFO"):
        push(first, s3("bucket/models/v%201"))
        push(first, s3("bucket/models/v%201/"))
    assert [message.split()[1] for message in caplog.messages] == ["1", "0"]
    with pytest.raises(tunery.Refused, match="holds another release"):
        push(second, s3("bucket/models/v%201"))
    assert contents(copy) == contents(first)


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
