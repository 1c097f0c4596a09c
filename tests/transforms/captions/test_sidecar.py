"""Caption files beside a video."""

import json

import pytest

from facetracks.transforms.captions.sidecar import find_sidecar_files, read_transcript
from tests.support.captions import EXPECTED_CUES, SRT_TEXT, get_cues, read_sidecar
from tests.support.commands import index_in_process, read_tables, run_command

VTT_TEXT = """WEBVTT

NOTE not speech

first
00:00.500 --> 00:01.250 align:start
<v Anne>Où <00:00.800><c>est</c> le café?

NOTE nor
this

second cue
00:00:01.500 --> 00:00:02.000
It's 3 &amp; &lt;2, no?
"""
WHISPER_DOCUMENT = {
    "language": "fr",
    "segments": [{"start": start, "end": end, "text": f" {text}"} for start, end, text in EXPECTED_CUES],
}


@pytest.mark.parametrize(
    ("suffix", "data", "expected_language"),
    [
        (".srt", SRT_TEXT.encode(), None),
        (".fr.SRT", SRT_TEXT.replace("\n", "\r\n").encode("utf-8-sig"), "fr"),
        (".srt", SRT_TEXT.encode("cp1252"), None),
        (".mp4.srt", SRT_TEXT.replace(",500", ".500").encode("utf-16"), None),
        (".pt-BR.vtt", VTT_TEXT.encode(), "pt-BR"),
        (".json", json.dumps(WHISPER_DOCUMENT).encode(), "fr"),
    ],
    ids=["utf-8", "utf-8-sig", "cp1252", "utf-16", "vtt", "whisper"],
)
@pytest.mark.filterwarnings("error")
def test_sidecar_is_read_and_other_videos_files_are_ignored(clip, suffix, data, expected_language):
    sidecar = clip.with_name(f"a [1]{suffix}")
    sidecar.write_bytes(data)
    for unrelated_name in ("a [1].part2.srt", "a [1]_pm.srt", "a [1].am.srt", "a [1].am.mp4"):
        clip.with_name(unrelated_name).write_text(SRT_TEXT)

    tables = index_in_process(clip)

    assert get_cues(tables) == EXPECTED_CUES
    assert {(row["source"], row["language"]) for row in tables["captions"]} == {(sidecar.name, expected_language)}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("It costs £5, said the naïve man. And that was all there was to it.", "cp1252"),
        ("Il était déjà là, près de la fenêtre.", "cp1252"),
        ("Zażółć gęślą jaźń, powiedział że będzie później.", "cp1250"),
        ("Liman pazartesi günü açılıyor. Kış gelmeden önce, değil mi?", "cp1254"),  # noqa: RUF001
        ("A kikötő hétfőn nyílik meg, és a kompok újra közlekednek, mielőtt beköszönt a hűvös tél.", "cp1250"),
        ("Luka će se otvoriti u ponedjeljak, a građani već čekaju početak plovidbe.", "cp1250"),
        ("Promy znów będą pływać, jeszcze zanim przyjdzie śnieg.", "iso8859-2"),
        ("Привет, как дела сегодня вечером", "cp1251"),
    ],
)
def test_sidecar_in_legacy_encoding_is_decoded(tmp_path, text, encoding):
    transcript = read_sidecar(tmp_path / "a.srt", f"1\n00:00:01,000 --> 00:00:02,000\n{text}\n".encode(encoding))

    assert [cue.text for cue in transcript.cues] == [text]


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.it.srt", "Il porto aprirà lunedì. Non è così?", "cp1252"),
        ("a.en.srt", "港は月曜日に開きます。 The harbour opens.", "cp932"),
        ("a.en.srt", "Привет", "utf-16"),
    ],
)
def test_language_in_file_name_excludes_only_foreign_code_pages(tmp_path, name, text, encoding):
    (tmp_path / name).write_text(f"1\n00:00:01,000 --> 00:00:02,000\n{text}\n", encoding)
    (file,) = find_sidecar_files(str(tmp_path / "a.mp4"))

    assert [cue.text for cue in read_transcript(file).cues] == [text]


def test_caption_encoding_applies_to_files_that_are_not_unicode(clip):
    clip.with_suffix(".srt").write_text(SRT_TEXT, "cp850")
    clip.with_suffix(".fr.srt").write_text(SRT_TEXT, "utf-8")

    assert get_cues(index_in_process(clip, caption_encoding="cp850")) == EXPECTED_CUES * 2


def test_find_sidecar_files_accepts_languages_and_roles(tmp_path):
    expected_languages = {
        "a.en.forced.srt": "en",
        "a.German.srt": "German",
        "a_en.srt": "en",
        "a_pt-BR_sdh.ass": "pt-BR",
        "a-fre.stl": "fre",
        "a.zh-Hans-CN.vtt": "zh-Hans-CN",
        "a.en.hi.srt": "en",
        "a.sdh.scc": None,
        "a - English.srt": "English",
        "a (French).srt": "French",
        "a [en].srt": "en",
        "a.en.auto.vtt": "en",
    }
    other_names = (
        "a.en.txt",
        "a_old.srt",
        "a_new.srt",
        "a.info.json",
        "a (2).srt",
        "a_2.srt",
        "a_de.mp4",
        "a_de.forced.srt",
    )
    for name in (*expected_languages, *other_names):
        (tmp_path / name).touch()

    files = find_sidecar_files(str(tmp_path / "a.mp4"))

    assert {file.name: file.language for file in files} == expected_languages


@pytest.mark.parametrize(
    ("suffix", "text", "expected_error"),
    [
        (".srt", "Notes on the program.", "no SRT or WebVTT cues"),
        (".srt", "1\n1.5 --> 2\nHello\n", "times are not of the form"),
        (".srt", "1\n00:00:02,000 --> 00:00:01,000\nHello\n", "1 of 1 cues are malformed or end before they start"),
        (".srt", SRT_TEXT.replace("00:00:0", "00:20:0"), "all cues are outside the video"),
        (".ass", "Notes", "no [Events] section"),
        (".ttml", "<tt", "not valid XML"),
        (".scc", "Notes", "not SCC"),
        (".stl", "solid cube", "not EBU STL"),
        (".json", '{"segments": [', "not valid JSON"),
        (".json", '{"segments": [{"text": "a"}]}', "not in Whisper's format"),
    ],
)
def test_malformed_sidecar_is_reported_and_others_are_read(clip, suffix, text, expected_error):
    clip.with_suffix(suffix).write_text(text)
    clip.with_suffix(".vtt").write_text(VTT_TEXT)

    tables = index_in_process(clip)

    (video,) = tables["videos"]
    assert video["captions_error"].startswith(f"a [1]{suffix}: ")
    assert expected_error in video["captions_error"]
    assert video["frames"] == 60
    assert get_cues(tables) == EXPECTED_CUES


def test_sidecar_change_updates_only_captions(clip, tmp_path):
    output_directory = tmp_path / "out"
    arguments = ("index", clip, "--output", output_directory)
    sidecar = clip.with_suffix(".srt")

    def get_faces_modification_times():
        return [path.stat().st_mtime_ns for path in output_directory.glob("faces/*")]

    sidecar.write_text("Not subtitles.")
    result = run_command(*arguments)
    assert result.returncode == 1
    assert "a [1].srt: the file contains no SRT" in result.stderr
    modification_times = get_faces_modification_times()

    sidecar.write_text(SRT_TEXT)
    assert "1 file given new captions" in run_command(*arguments, check=True).stdout
    assert get_cues(read_tables(output_directory)) == EXPECTED_CUES

    sidecar.unlink()
    run_command(*arguments, check=True)
    assert get_cues(read_tables(output_directory)) == []
    assert get_faces_modification_times() == modification_times
