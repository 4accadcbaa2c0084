"""Reading manifests: every format and encoding, and what is reported of bad rows."""

import subprocess
import sys
from pathlib import Path

import pytest

from portavox.evaluation.manifests import ManifestError, read_manifest
from support import ROOT

JSON = '{"audio_filepath": "a.wav", "text": "café, please"}\n{"audio_filepath": "sub/b.wav", "text": "no"}\n'
CSV = 'audio_filepath,text\na.wav,"café, please"\nsub/b.wav,no\n'


@pytest.fixture
def read(tmp_path):
    for name in ("a.wav", "sub/b.wav", "clips/c.mp3"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def read(content, **options):
        (tmp_path / "manifest").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_manifest(tmp_path / "manifest", **options)

    return read


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        (JSON, [1, 2]),
        ("\ufeff" + JSON.replace("\n", "\r\n\r\n"), [1, 3]),
        (JSON.replace("\n{", "\n\ufeff{").strip(), [1, 2]),
        (CSV, [2, 3]),
        ("\ufeff" + CSV.replace("\n", "\r\n"), [2, 3]),
        (CSV.replace("\n", "\r"), [2, 3]),
        (CSV.encode("utf-16"), [2, 3]),
        (CSV.encode("utf-16-be"), [2, 3]),
        (CSV.encode("cp1252"), [2, 3]),
        ("My data\n\n" + CSV.replace("\nsub", "\n,\n\nsub"), [4, 7]),
        ("sep=;\nText;Audio Filepath;\ncafé, please;a.wav;\nno;sub\\b.wav;\n", [3, 4]),
        ("id\tPATH\tSentence\n1\ta.wav\tcafé, please\n2\tsub/b.wav\tno\n", [2, 3]),
        ('"file", "transcript"\n"a.wav" , "café, please" \n sub/b.wav , no\n', [2, 3]),
        ('audio,text\na.wav,"café,\nplease"\naudio,text\nsub/b.wav,no\n', [2, 5]),
        ('text,audio\n"café,\nplease",a.wav\nno,sub/b.wav\n', [2, 4]),
    ],
)
def test_files_as_people_save_them(read, tmp_path, content, lines):
    manifest = read(content)
    assert manifest.problems == []
    assert [(row.line, row.audio, row.text) for row in manifest.rows] == [
        (lines[0], tmp_path / "a.wav", "café, please"),
        (lines[1], tmp_path / "sub/b.wav", "no"),
    ]


def test_rows_that_excel_added_to_a_utf8_file_are_read_like_the_rest(read):
    rows = read(CSV.encode() + "a.wav,déjà – l’été\n".encode("cp1252")).rows
    assert [row.text for row in rows] == ["café, please", "no", "déjà – l’été"]


def test_unquoted_tables_keep_their_quotation_marks_and_their_rows(read, tmp_path):
    texts = ['"Go," he said.', '"An open quote', "plain", 'a closing one"']
    manifest = read("path\tsentence\n" + "".join(f"c.mp3\t{text}\n" for text in texts))
    assert [row.text for row in manifest.rows] == texts
    assert manifest.rows[0].audio == tmp_path / "clips/c.mp3"


@pytest.mark.parametrize(
    ("good", "bad", "reason"),
    [
        (JSON, '{"audio_filepath": "a.wav", "te', "not valid JSON"),
        (JSON, "[" * 100_000, "not valid JSON"),
        (JSON, "[1]", "not a JSON object"),
        (JSON, '{"text": "x"}', "no audio path"),
        (JSON, '{"audio_filepath": "a.wav"}', "no text"),
        (JSON, '{"audio_filepath": "a.wav", "text": 3}', "must be a string"),
        (JSON, '{"audio_filepath": "gone.wav", "text": "x"}', "no such audio file"),
        (JSON, '{"audio_filepath": "a\\u0000", "text": "x"}', "no such audio file"),
        (JSON, '{"audio_filepath": "a.wav", "text": "x", "offset": -1}', "offset must be"),
        (
            JSON,
            '{"audio_filepath": "a.wav", "text": "x", "offset": 1, "duration": "long"}',
            "duration must be",
        ),
        (JSON, '{"audio_filepath": "a.wav", "text": "caf\udc81"}', "not valid UTF-8"),
        (CSV, "a.wav", "has 1 columns"),
        (CSV, "a.wav,yes, please", "put quotes around"),
        (CSV, ",text", "no audio path"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_bad_row_is_reported_and_the_rest_go_on(read, good, bad, reason):
    *before, last = good.splitlines()
    manifest = read("\n".join([*before, bad, last]).encode(errors="surrogateescape"))
    assert [row.text for row in manifest.rows] == ["café, please", "no"]
    [problem] = manifest.problems
    assert str(problem).startswith(f"line {len(before) + 1}: ")
    assert reason in problem.reason


def test_a_duration_selects_a_part_only_beside_an_offset(read):
    rows = read("audio;text;offset;duration\na.wav;x;1,5;2\na.wav;x;;2\na.wav;x;0;2\na.wav;x;3;\n").rows
    assert [(row.offset, row.duration) for row in rows] == [(1.5, 2), (0, None), (0, 2), (3, None)]


def test_paths_may_be_absolute_or_start_from_the_working_directory(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path / "sub")
    rows = read(f"audio\n{tmp_path / 'a.wav'}\nb.wav\n", need_text=False).rows
    assert [(row.audio, row.text) for row in rows] == [(tmp_path / "a.wav", ""), (Path("b.wav"), "")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no rows"),
        ("audio,text\n", "has no rows"),
        ("a.wav,hello\n", "header names the audio"),
        ("audio,words\na.wav,hello\n", r"the text \(text, transcript"),
        (b"PK\3\4\0\0", "not a text file"),
    ],
)
def test_an_unusable_file_is_refused(read, content, message):
    with pytest.raises(ManifestError, match=message):
        read(content)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(ManifestError, match="No such file"):
        read_manifest(tmp_path / "gone.jsonl")


def test_a_row_may_name_its_language(read):
    rows = read("path\tsentence\tlocale\nc.mp3\tja\tsv-SE\nc.mp3\tyes\t\nc.mp3\tyes\n").rows
    assert [row.language for row in rows] == ["sv-SE", None, None]


def test_only_the_standard_library_is_needed():
    paths = {"PYTHONPATH": f"{ROOT / 'service'}:{ROOT / 'models'}"}  # as deploy/loadtest.py sets them
    subprocess.run(
        [sys.executable, "-S", "-c", "import portavox.evaluation.manifests"], env=paths, check=True
    )
