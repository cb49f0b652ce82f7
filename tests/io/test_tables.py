import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import polars as pl
import pyarrow as pa
import pytest

from softtape.errors import SofttapeError, SofttapeWarning
from softtape.io.files import read_text
from softtape.io.tables import archives, delimited, reader, sources
from softtape.io.tables.reader import LINE, open_tables
from softtape.io.tables.sources import find_files

TEXT = "name,size\nx,1\ny,2\n"
ROWS = [("x", "1"), ("y", "2")]


@pytest.fixture
def rows_of(tmp_path):
    def read(content, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [
            row
            for table in open_tables(path, lambda cells: "size" in cells, **options)
            for block in table.blocks
            for row in block.drop(LINE).rows()
        ]

    return read


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(content):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        member = tarfile.TarInfo("a.csv")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def parquet(content):
    written = io.BytesIO()
    pl.read_csv(content, infer_schema=False).write_parquet(written)
    return written.getvalue()


PACKERS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda content: pa.compress(content, "zstd", asbytes=True),
    "zip": lambda content: zipped({"a.csv": content, "README.txt": "Hi", "__MACOSX/a.csv": "\0"}),
    "nested": lambda content: zipped({"a.zip": zipped({"a.csv.gz": gzip.compress(content)})}),
    "tar": tarred,
    "parquet": parquet,
    "zipped parquet": lambda content: zipped({"a.parquet": parquet(content)}),
}


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_packed_tables_are_read_and_cut_off_ones_refused(rows_of, pack):
    packed = pack(TEXT.encode())
    assert rows_of(packed) == ROWS
    with pytest.raises(SofttapeError, match="cut-off"):
        rows_of(packed[:-7])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_encodings(rows_of, encoding):
    assert rows_of(TEXT.encode(encoding)) == ROWS


NAMES = {
    "cp1251": ["Сбербанк", "Газпром", "Лукойл", "рост", "падение", "рынок"],
    "cp1252": ["Société Générale", "L'Oréal", "Münchener Rück", "hausse", "marché", "élevé"],
    "shift_jis": ["トヨタ自動車", "ソニー", "任天堂", "上昇", "下落", "横ばい"],
    "big5": ["台積電", "鴻海", "聯發科", "上漲", "下跌", "盤整"],
    "gbk": ["平安银行", "贵州茅台", "万科", "上涨", "下跌", "震荡"],
    "euc_kr": ["삼성전자", "현대차", "카카오", "상승", "하락", "보합"],
}


@pytest.mark.parametrize("encoding", NAMES)
def test_code_pages_are_read_and_the_guess_is_shown(rows_of, tmp_path, capsys, encoding):
    rows = [(name, str(size)) for size in range(20) for name in NAMES[encoding]]
    text = "name,size\n" + "".join(f"{name},{size}\n" for name, size in rows)
    assert rows_of(text.encode(encoding)) == rows
    (tmp_path / "words").write_text("\n".join(NAMES[encoding]), encoding)
    assert read_text(tmp_path / "words", "word list").split("\n") == NAMES[encoding]
    assert capsys.readouterr().err.count(f"which gives '{rows[0][0].split()[0]}'") == 2


@pytest.mark.parametrize("word", [names[0] for names in NAMES.values()])
def test_utf_8_is_never_taken_for_a_code_page(rows_of, capsys, word):
    assert rows_of(TEXT.replace("x", word))[0] == (word, "1")
    assert capsys.readouterr().err == ""


def test_a_given_encoding_overrides_and_must_fit(rows_of, tmp_path):
    content = TEXT.replace("x", "Яндекс").encode("koi8_r")
    assert rows_of(content, encoding="koi8_r")[0] == ("Яндекс", "1")
    assert "Яндекс" in read_text(tmp_path / "table", "word list", "koi8_r")
    with pytest.raises(SofttapeError, match=r"not all utf-8 text.*--encoding"):
        rows_of(content, encoding="utf-8")
    with pytest.raises(SofttapeError, match="No encoding 'hex'"):
        read_text(tmp_path / "table", "word list", "hex")


def test_a_code_page_that_shows_only_late_in_a_file_is_asked_for(rows_of, monkeypatch):
    for module, name in (
        (archives, "HEAD_BYTES"),
        (reader, "HEAD_BYTES"),
        (delimited, "BLOCK_BYTES"),
    ):
        monkeypatch.setattr(module, name, 1024)
    content = (TEXT + "z,3\n" * 9000 + "Газпром,4\n").encode("cp1251")
    with pytest.raises(SofttapeError, match="give --encoding"):
        rows_of(content)
    assert rows_of(content, encoding="cp1251")[-1] == ("Газпром", "4")


@pytest.mark.parametrize(
    "text",
    [
        *(TEXT.replace(",", separator) for separator in (";", "\t", "|", "   ")),
        *(TEXT.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n  \n", "\n,\n")),
        'Exported 2024, by "me\n\n' + TEXT,
        "# name and size of each\n" + TEXT,
        '"name", "size"\n"x", "1"\n"y", "2"',
    ],
)
def test_separators_line_ends_and_titles(rows_of, text):
    assert rows_of(text) == ROWS


def test_blocks_do_not_cut_a_quoted_cell(rows_of, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 37)
    rows = [(f"one\ntwo, {i}", str(i)) for i in range(30)]
    assert rows_of("name,size\n" + "".join(f'"{name}",{size}\n' for name, size in rows)) == rows


def test_a_cut_off_last_line_is_left_out(rows_of):
    with pytest.warns(SofttapeWarning, match="cut off"):
        assert rows_of("a,size,c\n1,25,3\n1,2") == [("1", "25", "3")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT + "1,234,5\n", "line 4 has more cells"),
        (TEXT + '"z,3\nw,4\n', "line 4: a quotation mark"),
        ("x" * 1_000_001, "line beyond the limit"),
        ("size," * 20_000, "columns, beyond the limit"),
        (bytes(range(256)), "neither text nor Parquet"),
        ('{\n  "Note": "Too many calls"\n}', "holds no table. It begins.*Too many calls"),
        (zipped({"[Content_Types].xml": ""}), "Office document"),
        (zipped({"a.csv": b"1,2\n" * 10**7}), "unpacks beyond the limit"),
        (gzip.compress(b"1,2\n" * 10**6) * 1000, "unpacks beyond the limit"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_refusals_name_their_cause(rows_of, content, cause):
    with pytest.raises(SofttapeError, match=cause):
        rows_of(content)


def test_folders_and_globs_give_each_table_once(tmp_path, monkeypatch):
    (tmp_path / "deep [1]").mkdir()
    for name in ("a.csv", "deep [1]/b.CSV", ".hidden.csv", "README.txt", "plot.png"):
        (tmp_path / name).write_text(TEXT)
    for given in (tmp_path, f"{tmp_path}/*", f"{tmp_path}/**"):
        assert [file.name for file in find_files(given)] == ["a.csv", "b.CSV"]
    assert [file.name for file in find_files(tmp_path / "deep [1]")] == ["b.CSV"]
    with pytest.raises(SofttapeError, match="No file or folder matches"):
        find_files(tmp_path / "*.tsv")
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", 10)
    with pytest.raises(SofttapeError, match="larger than the limit"):
        find_files(tmp_path)
