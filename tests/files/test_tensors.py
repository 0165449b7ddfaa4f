import bz2
import gzip
import io
import struct
import zipfile
import zlib

import numpy as np
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from gradpipe import Error
from gradpipe.files import FileWarning, load_tensor, read_tensor, text, write_tensor
from gradpipe.ir.dtypes import DTYPES

pytestmark = pytest.mark.filterwarnings("ignore::gradpipe.files.FileWarning")
TABLE = [[1.5, 2, np.nan], [-4, 0.005, 6]]


def saved(array, **options):
    file = io.BytesIO()
    np.save(file, array, **options)
    return file.getvalue()


def picture(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        "1.5,2,nan\n-4,5e-3,6\n",
        "1.5 2 NaN\n  -4   5e-3 6",
        "1.5;2;NAN\r\n-4;5e-3;6\r\n",
        "1.5\t2\tnan\r-4\t5e-3\t6\r",
        "1.5\t2 nan\n-4\t5e-3 6\n",
        "1.5,\t2,\tnan\n-4,\t5e-3,\t6\n",
        "\ufeffx,y,z\n1.5,2,nan\n\n  \n-4,5e-3,6\n,,\n",
        "Run 12, second try\n\ninfo,nano,z\nm,s,kg\n1.5, 2, nan,\n-4, 5e-3, 6,\n",
        '"x","y","z"\n"1.5","2","nan"\n"-4","5e-3","6"\n',
        "sep=;\nx;y;z\n1,5;2;nan\n\N{MINUS SIGN}4;0,005;6\n",
        "2theta,b,c\n1.5,2,\n-4,5e-3,6\n",
        "Set 4\n2 rows follow\n\nData: x y z\n1,5 2 NA\n-4 0,005 6\n",
        "# 2 3\n1.5D0 2.0D+00 nan\n# halfway\n-4 5.0d-3 6\n",
    ],
)
def test_text_reads_like_the_clean_file(content):
    np.testing.assert_array_equal(read_tensor(content.encode()), TABLE, strict=True)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("x,y\n1,2\n\n3\n", {}, "Line 4: it has 1 value.s. separated by commas, but the table has 2"),
        ("1 2\n3\n4 5 6\n", {"shape": [6]}, "Line 2: it has 1 value"),
        ("3\n1,2\n4,5\n", {}, "Line 1: it has 1 value"),
        ("1,2\n4,5\n6,7,8\n", {}, "Line 3: it has 3 value"),
        ("lead\nND\n2.5\n", {}, "Line 2, column 1 .lead.: 'ND' is not a number"),
        ("x,y\nlow,low\nlow,low\n1,2\n3,4\n", {}, "column 1 .x.: 'low' is not a number"),
        ("x,y\n<0.5,ND\n1,2\n", {}, "Line 2, column 1 .x.: '<0.5' is not a number"),
        ("x,y\n1,5%\n2,7%\n", {}, "Line 2, column 2 .y.: '5%' is not a number"),
        ("1;2,5\n1.234;3\n", {}, "Line 2, column 1: 1.234 may mean 1.234 or 1234"),
        ('1,"2\n3,4\n', {}, "Line 1: a quote is out of place"),
        ("1,two\n3,4\n", {}, "Line 1, column 2: 'two' is not a number"),
        ("one,2\n3,4\n", {}, "Line 1, column 1: 'one' is not a number"),
        ("effect\n2,5\n4,25\n", {}, "Line 2: 2,5 may be one number with a decimal comma"),
        ("(7)\n3\n", {}, r"Line 1, column 1: '\(7\)' is not a number"),
        ("1\n#DIV/0!\n3\n", {}, "Line 2, column 1: '#DIV/0!' is not a number"),
        ("1\n2\ntotal\n", {}, "Line 3, column 1: 'total' is not a number"),
        ("1,234;5\n", {}, "Line 1, column 1: 1,234 may mean 1.234 or 1234"),
        ("1\n300\n", {"dtype": "uint8"}, "Line 2, column 1: 300 is not a value of uint8"),
        ("1 2.5\n", {"dtype": "int32"}, "Line 1, column 2: 2.5 is not a value of int32"),
        ("1 2 3\n", {"shape": [2, 2]}, "the file holds 3 values"),
        ("1 2 3\n", {"shape": [-1, -3]}, "can't be negative"),
        ("1\n", {"dtype": "object"}, "not a dtype"),
        ("1\n", {"format": "xlsx"}, "not a format"),
        ("x,y\n", {}, "no row of numbers"),
    ],
)
def test_a_doubtful_text_is_refused_with_its_place(content, options, message):
    with pytest.raises(Error, match=message):
        read_tensor(content.encode(), **options)


def test_column_major_text_has_the_first_index_fastest():
    cube = np.arange(24.0).reshape(2, 3, 4)
    file = write_tensor(cube, "text", "F")
    assert file.split()[:3] == [b"0.0", b"12.0", b"4.0"]
    np.testing.assert_array_equal(read_tensor(file, shape=[2, 3, 4], order="F"), cube)
    assert read_tensor(b"1 2 3 4\n5 6\n", shape=[2, 3], order="F").tolist() == [[1, 3, 5], [2, 4, 6]]
    assert read_tensor(b"1 2\n3 4\n5 6\n", order="F").tolist() == [[1, 3, 5], [2, 4, 6]]


def test_one_row_or_column_is_a_vector_and_large_integers_stay_exact():
    assert read_tensor(b"1,2,3").shape == read_tensor(b"x\n1\n2\n3").shape == (3,)
    assert read_tensor(b"9007199254740993 1.0").tolist() == [2**53 + 1, 1]


@settings(max_examples=150)
@given(
    arrays.arrays(st.sampled_from(DTYPES), arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)),
    st.sampled_from(["npy", "safetensors", "csv", "text"]),
    st.sampled_from("CF"),
)
def test_every_tensor_survives_a_file(array, format, order):
    again = read_tensor(write_tensor(array, format, order), None, array.dtype.name, array.shape, order)
    np.testing.assert_array_equal(again, array, strict=True)


def test_a_float32_survives_being_read_as_a_double():
    awkward = np.array([0x15AE43FD], "uint32").view("float32")
    assert read_tensor(write_tensor(awkward, "csv"), dtype="float32") == awkward


def test_files_of_numpy_and_safetensors_are_read():
    matrix = np.arange(6).reshape(2, 3)
    for file in saved(np.asfortranarray(matrix, ">f4")), safetensors.numpy.save({"w": matrix.astype("float16")}):
        np.testing.assert_array_equal(read_tensor(file), matrix.astype("float32"), strict=True)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (saved(np.array([{}]), allow_pickle=True), "holds object"),
        (saved(np.zeros(2, "datetime64[s]")), "holds datetime64"),
        (saved(np.zeros(9))[:-8], "64 bytes follow"),
        (saved(np.zeros(9))[:20], "not a valid .npy file"),
        (saved(np.array([1, 2**63], "uint64")), r"at \[1\] is not a value of int64"),
        (safetensors.numpy.save({"a": np.zeros(1), "b": np.zeros(1)}), "holds 2 tensors"),
        (picture(Image.effect_noise((30, 30), 50))[:200], "not a valid PNG"),
        (bytes(range(256)), "neither text nor"),
    ],
    ids=range(8),
)
def test_a_file_without_one_tensor_of_numbers_is_refused(file, message):
    with pytest.raises(Error, match=message):
        read_tensor(file)


@pytest.mark.parametrize(("shape", "dtype"), [((4, 5), "uint8"), ((4, 5), "uint16"), ((4, 5, 3), "uint8")])
def test_an_image_survives_a_png(shape, dtype):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)
    np.testing.assert_array_equal(read_tensor(write_tensor(pixels, "png")), pixels, strict=True)


def test_a_palette_gives_colours_not_their_positions():
    assert read_tensor(picture(Image.new("RGB", (1, 1), (200, 10, 30)).quantize())).tolist() == [[[200, 10, 30]]]


def test_a_png_is_neither_too_large_nor_lossy():
    with pytest.raises(Error, match="GRADPIPE_MAX_IMAGE_PIXELS is 19") as refusal:
        read_tensor(picture(Image.new("L", (5, 4))), max_pixels=19)
    assert refusal.value.code == "too_large"
    with pytest.raises(Error, match="whole numbers"):
        write_tensor(np.full((2, 2), 0.5), "png")


def test_errors_of_a_path_name_it(tmp_path):
    with pytest.raises(Error, match=r"x\.csv: No such file"):
        load_tensor(tmp_path / "x.csv")
    (tmp_path / "x.csv").write_text("1\nz\n")
    with pytest.raises(Error, match=r"x\.csv: Line 2"):
        load_tensor(tmp_path / "x.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_header_in_any_usual_encoding(encoding):
    assert read_tensor("t [µs];T [°C]\r\n1;2,5\r\n".encode(encoding)).tolist() == [1, 2.5]


def test_one_column_with_decimal_commas():
    assert read_tensor(b'"effect"\n2,5\n4,25\n').tolist() == [2.5, 4.25]
    assert read_tensor(b"effect\n2,5\n4\n").tolist() == [2.5, 4]


def test_a_rank_keeps_a_row_or_a_column_a_matrix():
    assert [read_tensor(file, rank=2).shape for file in (b"1,2,3", b"1\n2\n3")] == [(1, 3), (3, 1)]
    assert read_tensor(b"7", rank=0).shape == ()


def test_what_is_skipped_or_missing_inside_a_table_is_told():
    with pytest.warns(FileWarning) as caught:
        tensor = read_tensor(b"day,site,y\n1970-01-03,b,1\n\n# moved\n1970-01-04T12:00,a,?\n\n")
    np.testing.assert_array_equal(tensor, [[2, 1, 1], [3.5, 0, np.nan]])
    skipped, labels, missing = (str(warning.message) for warning in caught)
    assert skipped.startswith("2 empty") and "line 3" in skipped
    assert "'a', 'b'" in labels and "line 5, column 3 (y)" in missing


def test_a_column_of_row_numbers_is_told():
    with pytest.warns(FileWarning, match="counts the rows"):
        assert read_tensor(b",x\n0,5\n1,7\n").tolist() == [[0, 5], [1, 7]]


def test_a_long_file_reads_alike_in_every_piece(monkeypatch):
    monkeypatch.setattr(text, "PIECE", 64)
    monkeypatch.setattr(text, "HEAD_LINES", 5)
    rows = [f'{k};"{k},5";"é\n{k % 2}x"' for k in range(200)]
    assert read_tensor("\n".join(["1;1,5;z"] * 9 + rows).encode())[9:].tolist() == [
        [k, k + 0.5, 1 + k % 2] for k in range(200)
    ]
    with pytest.raises(Error, match="Line 301, column 2: 'x'"):
        read_tensor(b"1,2\n" * 300 + b"1,x\n")


def test_a_very_wide_row():
    assert read_tensor(",".join(map(str, range(50_000))).encode() + b",\n").tolist() == list(range(50_000))


def written(write, *arguments, **options):
    write(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def zipped(file, members):
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_other_formats_hold_the_same_matrix():
    matrix = np.array([[1.5, 0, 0], [0, -4, 2]])
    header = b'{"w":{"dtype":"BF16","shape":[2,3],"data_offsets":[0,12]}}'
    files = [
        written(np.savez_compressed, only=matrix),
        written(scipy.io.savemat, {"only": matrix, "note": "words"}),
        written(scipy.io.mmwrite, scipy.sparse.coo_array(matrix)),
        written(Image.fromarray(matrix.astype("float32")).save, "TIFF"),
        b"\xef\xbb\xbf" + written(scipy.io.mmwrite, scipy.sparse.coo_array(matrix)),
        gzip.compress(b"1.5,0,0\n0,-4,2\n"),
        bz2.compress(b"1.5,0,0\n0,-4,2\n", 1),
        written(zipped, {"trial/": "", "trial/a.csv": "1.5,0,0\n0,-4,2\n", "__MACOSX/._a.csv": "?"}),
        struct.pack("<Q", len(header)) + header + matrix.astype("<f4").view("<u2")[:, 1::2].tobytes(),
    ]
    for file in files:
        np.testing.assert_array_equal(read_tensor(file), matrix)
        with pytest.raises(Error):
            read_tensor(file[: len(file) // 2 + 3])


def test_a_small_file_cannot_take_much_memory():
    zeros = np.zeros((400, 400))
    sparse = b"%%MatrixMarket matrix coordinate real general\n400 400 0\n"
    packed = written(np.savez_compressed, zeros), written(scipy.io.savemat, {"z": zeros}, do_compression=True)
    for file in sparse, *packed, gzip.compress(b" " * 10**6), b"0," * 10**5:
        with pytest.raises(Error, match="GRADPIPE_MAX_MEMORY_BYTES"):
            read_tensor(file, max_bytes=500_000)


@pytest.mark.parametrize(("bits", "values"), [(4, [9, 15]), (2, [2, 1, 3, 3]), (1, [1, 0, 0, 1, 1, 1, 1, 1])])
def test_a_shallow_grey_png_keeps_its_values(bits, values):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    chunks = b"IHDR" + struct.pack(">IIB4x", len(values), 1, bits), b"IDAT" + zlib.compress(b"\0\x9f"), b"IEND"
    assert read_tensor(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))).tolist() == [values]
