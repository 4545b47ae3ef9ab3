import errno
import gzip
import hashlib
import http.server
import io
import pathlib
import tarfile
import threading
import zipfile
from unittest import mock

import numpy as np
import pytest

import jaxspeech
from jaxspeech import UserError
from jaxspeech.data.downloads import extract, fetch
from jaxspeech.data.downloads.sources import SOURCES
from jaxspeech.runs.configuring import configure
from tests import tiny

CONTENT = np.random.default_rng(0).bytes(30_000)


def tar(name="wikitext-2/wiki.train.tokens", content=CONTENT, **attributes):
    file, entry = io.BytesIO(), tarfile.TarInfo(name)
    entry.size = len(content)
    for attribute, value in attributes.items():
        setattr(entry, attribute, value)
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(entry, io.BytesIO(content))
    return file.getvalue()


def zipped(name="wikitext-2/wiki.train.tokens", content=CONTENT, mode=0o100644):
    file, entry = io.BytesIO(), zipfile.ZipInfo(name)
    entry.external_attr = mode << 16
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * server.resumes
        server.starts.append(start)
        self.send_response(server.status or (206 if start else 200))
        self.send_header("Content-Length", len(server.body) - start)
        self.send_header("Content-Type", server.kind)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(server.body) - 1}/{len(server.body)}")
        self.end_headers()
        self.wfile.write(server.body[start:][: server.cuts.pop(0) if server.cuts else None])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    """It stands in for `wt2`, whose checksum is therefore turned off."""
    monkeypatch.setitem(SOURCES, "wt2", SOURCES["wt2"]._replace(checksum=None))
    monkeypatch.setattr(fetch, "FIRST_PAUSE", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(
            body=tar(), starts=[], cuts=[], status=None, resumes=True, kind="application/gzip"
        )
        server.url = f"http://127.0.0.1:{server.server_port}/data"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(("resumes", "starts"), [(True, [0, 9000, 18_000]), (False, [0, 0, 0])])
def test_a_cut_connection_is_carried_on_and_a_finished_download_is_not_repeated(
    resumes, starts, server, cli, tmp_path
):
    server.cuts, server.resumes = [9000, 9000], resumes
    flags = [
        f"--data_dir={tmp_path}/d",
        f"--url={server.url}",
        f"--sha256={hashlib.sha256(server.body).hexdigest()}",
    ]
    assert [cli("download", "wt2", *flags).status for _ in range(2)] == [0, 0]
    assert server.starts == starts
    assert (tmp_path / "d" / "wiki.train.tokens").read_bytes() == CONTENT
    assert [path.name for path in tmp_path.iterdir()] == ["d"]


def test_a_later_call_resumes_one_that_gave_up(server, tmp_path):
    server.cuts = [500] + [0] * fetch.ATTEMPTS
    with pytest.raises(UserError, match="carries on from byte 500"):
        jaxspeech.download("wt2", tmp_path / "d", url=server.url)
    assert not (tmp_path / "d").exists()
    jaxspeech.download("wt2", tmp_path / "d", url=server.url)
    assert server.starts[-1] == 500


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_whole_archive_is_not_fetched_again_after_unpacking_stopped(fault, server, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(type(fault)):
        patch.setattr(extract.shutil, "copyfileobj", mock.Mock(side_effect=fault))
        jaxspeech.download("wt2", tmp_path / "d", url=server.url)
    folder = jaxspeech.download("wt2", tmp_path / "d", url=server.url)
    assert ((folder / "wiki.train.tokens").read_bytes(), server.starts) == (CONTENT, [0])


def test_a_failure_of_the_file_beside_an_archive_costs_that_file_alone(server, tmp_path, monkeypatch):
    source = SOURCES["lm1b"]._replace(url=server.url, checksum=None, beside=f"{server.url}/vocabulary")
    monkeypatch.setitem(SOURCES, "lm1b", source)
    server.cuts = [None] + [0] * fetch.ATTEMPTS
    with pytest.raises(UserError, match=r"cannot fetch \S+/vocabulary"):
        jaxspeech.download("lm1b", tmp_path / "d")
    server.starts.clear()
    folder = jaxspeech.download("lm1b", tmp_path / "d")
    assert ((folder / "vocabulary").read_bytes(), server.starts) == (server.body, [0])


@pytest.mark.parametrize(
    ("name", "served", "message"),
    [
        ("wt103", {}, "the checksum of"),
        ("wt2", {"status": 404}, "answered 404"),
        ("wt2", {"status": 503}, "cannot fetch"),
        ("wt2", {"kind": "text/html; charset=utf-8"}, "web page"),
        ("wt103", {"body": b"\n<!DOCTYPE html>Not here"}, "web page"),
        ("wt2", {"body": tar()[:-9000]}, "cut off"),
        ("wt2", {"body": zipped()[:-9000]}, "cut off"),
        ("wt2", {"body": tar()[:9000] + b"flip" + tar()[9004:]}, "damaged"),
        ("wt2", {"body": gzip.decompress(tar())[: 512 * 60]}, "cut off"),
        ("wt2", {"body": tar("a" * 300)}, "damaged"),
        ("wt2", {"body": tar("a/../../../x")}, "leads outside"),
        ("wt2", {"body": tar("/x")}, "leads outside"),
        ("wt2", {"body": zipped("..\\x")}, "leads outside"),
        ("wt2", {"body": tar(content=b"", type=tarfile.SYMTYPE, linkname="..")}, "is a link"),
        ("wt2", {"body": tar(content=b"", type=tarfile.LNKTYPE, linkname="x")}, "is a link"),
        ("wt2", {"body": zipped(content=b"..", mode=0o120777)}, "is a link"),
        ("wt2", {"body": tar(content=bytes(2_000_000))}, "unpacks to over"),
        ("wt2", {"body": zipped(content=bytes(2_000_000))}, "unpacks to over"),
    ],
)
def test_a_bad_answer_is_refused_and_leaves_no_data(name, served, message, server, tmp_path, monkeypatch):
    monkeypatch.setattr(extract, "ALWAYS_ALLOWED", 100_000)
    vars(server).update(served)
    with pytest.raises(UserError, match=message):
        jaxspeech.download(name, tmp_path / "a" / "d", url=server.url)
    assert not (tmp_path / "a" / "d").exists()
    assert not any(tiny.contents(tmp_path).values())


@pytest.mark.parametrize("name", [name for name in SOURCES if not SOURCES[name].others])
def test_every_data_set_refuses_another_archive_until_it_is_given_that_ones_checksum(name, tmp_path):
    (archive := tmp_path / "a.zip").write_bytes(zipped())
    source, sha256 = SOURCES[name], hashlib.sha256(zipped()).hexdigest()
    assert len(bytes.fromhex(source.checksum)) == hashlib.new(source.algorithm).digest_size
    found = hashlib.new(source.algorithm, zipped()).hexdigest()
    with pytest.raises(UserError, match=f"is {found}, not {source.checksum}.* give sha256={sha256}"):
        jaxspeech.download(name, tmp_path / "d", archive=archive)
    assert not (tmp_path / "d").exists()
    jaxspeech.download(name, tmp_path / "d", archive=archive, sha256=sha256.upper())
    assert CONTENT in tiny.contents(tmp_path / "d").values()


def test_a_mistyped_checksum_is_refused_before_fetching(server, tmp_path):
    with pytest.raises(UserError, match="64 hexadecimal digits"):
        jaxspeech.download("wt2", tmp_path / "d", url=server.url, sha256="abc")
    assert not server.starts


def test_an_archive_is_kept_and_a_folder_in_use_is_refused(tmp_path):
    (tmp_path / "a.zip").write_bytes(zipped())
    folder = jaxspeech.download("wt2", tmp_path / "d", archive=tmp_path / "a.zip", sha256="none")
    assert (folder / "wiki.train.tokens").exists()
    with pytest.raises(UserError, match="new or empty"):
        jaxspeech.download("wt2", tmp_path, archive=tmp_path / "a.zip")
    assert (tmp_path / "a.zip").read_bytes() == zipped()


def test_a_place_that_cannot_become_the_folder_is_refused_before_fetching(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="tensorflow-datasets"):
        jaxspeech.download("wt2", "tfds:wiki", url=server.url)
    monkeypatch.setattr(pathlib.Path, "is_mount", lambda _: True)
    with pytest.raises(UserError, match="mount point"):
        jaxspeech.download("wt2", "disk", url=server.url)
    assert not list(tmp_path.iterdir())


def test_parallel_text_is_gathered_from_several_archives_with_its_lines_in_step(tmp_path):
    source = SOURCES["translate_ende_wmt32k"]
    for part in (source, *source.others):
        with tarfile.open(tmp_path / part.url.rpartition("/")[2], "w:gz") as archive:
            (stem,) = part.sentences
            for language, text in {"en": f"{stem}\rtoo\n", "de": f"{stem} auch\n", "fr": "non\n"}.items():
                (tmp_path / "text").write_text(text, newline="")
                archive.add(tmp_path / "text", f"{stem}.{language}")
    with pytest.raises(UserError, match="the checksum of"):
        jaxspeech.download("translate_ende_wmt32k", tmp_path / "wmt", archive=tmp_path)
    folder = jaxspeech.download("translate_ende_wmt32k", tmp_path / "wmt", archive=tmp_path, sha256="none")
    problem = configure("translate_ende_wmt32k", data_dir=folder).make_problem()
    assert problem.references("valid") == (["dev/newstest2013 too"], ["dev/newstest2013 auch"])
    assert len(problem.references("train")[0]) == 3
