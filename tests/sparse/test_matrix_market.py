import bz2
import codecs
import gzip
import lzma
import random
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pullback as pb
from pullback.sparse import matrix_market
from tests.sparse.samples import dense_of, holey

CLEAN = "%%MatrixMarket matrix coordinate real general\n% é\n2 3 2\n1 3 1.5e+03\n2 1 -2.5e-100\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "a.mtx").write_bytes(content.encode() if isinstance(content, str) else content)
        return pb.sparse.read(tmp_path / "a.mtx", **options)

    return read


def file_of(kind, *lines):
    return "\n".join([f"%%MatrixMarket matrix {kind}", *lines, ""])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \n\n \t\n"),
        CLEAN.replace(" ", "\t ").replace("\n2", "\n  2"),
        CLEAN.upper(),
        CLEAN.rstrip(),
        CLEAN.replace("e+", "D+").replace("e-", "d-"),
        CLEAN.replace("e-100", "-100").replace(" 1.5", " +1.5"),
        CLEAN.replace("\n2 1", " % a note\n% another\n2 1"),
        CLEAN.replace("\n1 3 1.5e+03\n", "\n  1 3 1500.\n"),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.encode("latin-1"),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
    ids=range(15),
)
def test_files_as_people_save_them(read, content):
    assert read(content).to_dense().tolist() == [[0, 0, 1500], [-2.5e-100, 0, 0]]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (file_of("coordinate pattern symmetric", "2 2 2", "1 1", "2 1"), [[1, 1], [1, 0]]),
        (file_of("coordinate integer skew-symmetric", "2 2 1", "2 1 3"), [[0, -3], [3, 0]]),
        (file_of("coordinate complex hermitian", "2 2 1", "1 2 1 2"), [[0, 1 + 2j], [1 - 2j, 0]]),
        (file_of("coordinate real general", "1 2 2", "1 1 2", "1 1 inf"), [[np.inf, 0]]),
        (file_of("coordinate real general", "1 2 0"), [[0, 0]]),
        (file_of("array integer general", "2 2", "1", "2", "3", "4"), [[1, 3], [2, 4]]),
        (file_of("array real symmetric", "2 2", "1", "2", "3"), [[1, 2], [2, 3]]),
        (file_of("array real skew-symmetric", "2 2", "2"), [[0, -2], [2, 0]]),
    ],
)
def test_every_kind_of_file(read, content, expected):
    matrix = read(content)
    assert isinstance(matrix, pb.Tensor) == ("array" in content)
    assert matrix.dtype == (pb.complex128 if "complex" in content else pb.float64)
    assert_array_equal(dense_of(matrix), expected)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "needs a first line"),
        ("1,2,3\n", "needs a first line"),
        (CLEAN.replace("general", "generic"), "'generic' where it needs one of general"),
        (CLEAN[: CLEAN.index("2 3 2")], "end of the file"),
        (CLEAN[: CLEAN.index("2 1 -")], "promises 2 entries, but the file is truncated"),
        (CLEAN[:-5], "line 5.*truncated"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "gzip data is truncated"),
        (CLEAN + "1 1 1\n", "too many"),
        (CLEAN.replace("1.5", "1,5"), "line 4, '1 3 1,5e"),
        (CLEAN.replace("real", "complex"), "4 plain numbers.*mislabelled"),
        (CLEAN.replace("real", "pattern"), "2 plain numbers.*mislabelled"),
        (CLEAN.replace("real", "integer"), "mislabelled"),
        (CLEAN.replace("coordinate", "array"), "array form needs a line"),
        (CLEAN.replace("general", "symmetric"), "must be square"),
        (CLEAN.replace("2 1 -", "0 1 -"), "entry 2.*counted from 1"),
        (CLEAN.replace("1 3 1", "1 4 1"), "entry 1.*2 by 3"),
        (file_of("coordinate real symmetric", "2 2 2", "1 2 5", "2 1 5"), "holds one triangle"),
        (file_of("coordinate real skew-symmetric", "2 2 1", "1 1 5"), "diagonal"),
    ],
    ids=range(18),
)
def test_a_bad_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(ValueError, match=f"^read: .*a.mtx: .*{cause}"):
        read(content)


@pytest.mark.parametrize(
    "lines",
    [
        ("coordinate real general", "2000000000 2000000000 1", "1 1 1"),
        ("coordinate real general", "2000000000 2000000000 2000000000", "1 1 1"),
        ("coordinate real general", "2 2 99999999999999", "1 1 1"),
        ("coordinate real general", f"{10**30} 2 1", "1 1 1"),
        ("array real general", "1000000 1000000", "1"),
    ],
)
def test_a_huge_claim_is_refused_before_anything_is_allocated(read, lines):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"max_size|truncated|numbers of rows"):
            read(file_of(*lines))
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_limits_can_be_met_and_lifted(read, monkeypatch):
    wide = file_of("coordinate real general", "1 2000000000 1", "1 2000000000 1")
    assert read(wide, max_size=2 * 10**9).to_coo()[0].tolist() == [[0, 1999999999]]
    monkeypatch.setattr(matrix_market, "_UNPACKED_BYTES", 1000)
    with pytest.raises(ValueError, match="unpack it first"):
        read(gzip.compress(CLEAN.encode() + b"\n" * 10**6))


def test_a_damaged_file_is_read_or_refused(read):
    chance, refused = random.Random(0), 0
    clean = [CLEAN, file_of("array complex hermitian", "2 2", "1 0", "2 3", "4 0")]
    for _ in range(400):
        content = bytearray(chance.choice(clean).encode())
        at = chance.randrange(20, len(content))
        content[at : at + chance.randrange(3)] = chance.choices(
            b"0129 \n.-+ed%\0", k=chance.randrange(3)
        )
        try:
            assert read(bytes(content)).ndim == 2
        except ValueError as error:
            refused += str(error).startswith("read: ")
    assert 100 < refused < 400


@pytest.mark.parametrize("name", ["a.mtx", "a.mtx.gz", "a.txt"])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_writing_keeps_every_digit_and_every_stored_zero(tmp_path, rng, name, dtype):
    dense = holey(rng, (4, 4), dtype)
    pb.sparse.write(tmp_path / name, pb.sparse.from_dense(dense, np.argwhere(dense == dense)))
    matrix = pb.sparse.read(tmp_path / name)
    assert matrix.nnz == 16
    assert_array_equal(dense_of(matrix), dense)


def test_a_refused_write_leaves_the_file_alone(tmp_path):
    (tmp_path / "a.mtx").write_text("old")
    with pytest.raises(ValueError, match="one matrix"):
        pb.sparse.write(tmp_path / "a.mtx", pb.sparse.zeros((2, 2, 2)))
    assert (tmp_path / "a.mtx").read_text() == "old"


def test_other_packings_are_named(read, tmp_path):
    (tmp_path / "inner.mtx").write_bytes(CLEAN.encode())
    packed = {"bzip2": bz2.compress(CLEAN.encode()), "xz": lzma.compress(CLEAN.encode())}
    for kind, form in [("tar", "gztar"), ("zip", "zip")]:
        archive = shutil.make_archive(tmp_path / "download", form, tmp_path, "inner.mtx")
        packed[kind] = Path(archive).read_bytes()
    for kind, content in packed.items():
        with pytest.raises(ValueError, match=f"packed with {kind}. Unpack"):
            read(content)


def test_a_hermitian_array_needs_a_real_diagonal(read):
    with pytest.raises(ValueError, match="mislabelled"):
        read("%%MatrixMarket matrix array complex hermitian\n2 2\n1 5\n2 1\n3 0\n")


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("no space left")

    pb.sparse.write(tmp_path / "a.mtx", pb.sparse.eye(2))
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        pb.sparse.write(tmp_path / "a.mtx", pb.sparse.eye(3))
    assert pb.sparse.read(tmp_path / "a.mtx").shape == (2, 2)


@pytest.mark.parametrize(
    "content",
    [CLEAN[1:], "  " + CLEAN.replace("\n%", "\n  %"), CLEAN.replace("real", "float")],
    ids=["one percent sign", "indented", "float field"],
)
def test_headers_found_in_the_wild(read, content):
    assert read(content).to_dense().tolist() == [[0, 0, 1500], [-2.5e-100, 0, 0]]
