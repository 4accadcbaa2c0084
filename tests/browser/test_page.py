"""The page, as a person uses it."""

import json
import re
from pathlib import Path

import jiwer
import pytest
from playwright.sync_api import expect

from portavox_models.starter import sample
from support import clips
from support.server import serve

TEXT = sample.PATH.with_suffix(".txt").read_text().strip()
WORDS = TEXT.split()
MARKUP = "<img src=x onerror=alert(1)>"
KEY = "s3cret/(key)=="


@pytest.fixture(scope="module")
def locked():
    with serve("--api-key", KEY) as server:
        yield server


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def upload(page, name, content):
    with page.expect_file_chooser() as chooser:
        press(page, "Choose a file")
    chooser.value.set_files({"name": name, "mimeType": "application/octet-stream", "buffer": content})


def with_sample(page):
    press(page, "Try the sample")
    expect(page.locator(".word")).to_have_text(WORDS)
    return page


def score(page, text):
    press(page, "Edit and score")
    page.get_by_label("Change the text").fill(text)
    press(page, "Score")


def download(page, name):
    with page.expect_download() as started:
        press(page, name)
    return started.value.suggested_filename, Path(started.value.path()).read_text()


def enter_key(page, key):
    page.get_by_label("API key", exact=True).fill(key)
    page.keyboard.press("Enter")


def test_an_upload_shows_its_words_its_waveform_and_the_servers_speed(visit, starter):
    page = visit(starter)
    upload(page, "train.wav", sample.PATH.read_bytes())
    expect(page.locator(".word")).to_have_text(WORDS)
    expect(page.locator("#strip")).to_contain_text(re.compile(r"starter.*CPU.*FP32.*\d× real time", re.S))
    # The stand-in for a waveform has bars of two heights; the real one has many.
    heights = """() => {
        const canvas = document.querySelector("canvas"), context = canvas.getContext("2d");
        const ink = (x) => context.getImageData(x, 0, 1, canvas.height).data.filter(Boolean).length;
        return new Set(Array.from({ length: canvas.width / 4 }, (_, bar) => ink(4 * bar + 1))).size;
    }"""
    for _ in range(600):
        if page.evaluate(heights) > 15:
            return
        page.wait_for_timeout(100)
    pytest.fail("no waveform was drawn")


def test_the_strip_follows_other_clients_work(visit):
    with serve() as server:
        page = visit(server)
        expect(page.locator("#precision")).to_have_text("FP32")
        expect(page.locator("#factor")).to_have_text("–")
        server.transcribe(clips()[0]["path"])
        expect(page.locator("#factor")).to_have_text(re.compile(r"\d"))
        page.route("**/v1/audio/transcriptions", lambda route: route.abort())
        press(page, "Try the sample")
        expect(page.get_by_role("alert")).to_contain_text("could not be reached")
        page.unroute("**/v1/audio/transcriptions")
        press(page, "Try again")
        expect(page.locator(".word").first).to_be_visible()


def test_a_dropped_file_is_transcribed(visit, starter):
    page = visit(starter)
    dropped = page.evaluate_handle("""async () => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([await (await fetch("static/sample.wav")).blob()], "dropped.wav"));
        return transfer;
    }""")
    page.dispatch_event("body", "drop", {"dataTransfer": dropped})
    expect(page.locator(".word")).to_have_text(WORDS)
    expect(page.locator("#name")).to_have_text("dropped.wav")


def test_a_click_on_a_word_seeks_and_playback_lights_the_words(visit, starter):
    page = with_sample(visit(starter))
    fields = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
    start = starter.transcribe(sample.PATH, **fields).json()["words"][2]["start"]
    page.locator(".word").nth(2).click()
    expect(page.locator("[aria-current]")).to_have_text(WORDS[2])
    assert float(page.get_by_label("Position").input_value()) == pytest.approx(start, abs=0.01)

    page.evaluate("""() => {
        window.lit = [];
        new MutationObserver(() => lit.push(document.querySelector("[aria-current]")?.textContent))
            .observe(document.body, { subtree: true, attributeFilter: ["aria-current"] });
    }""")
    press(page, "Play")
    expect(page.locator("#clock")).to_have_text("0:03")
    assert set(page.evaluate("lit")) & set(WORDS[3:])


def test_scoring_marks_the_word_that_was_not_said_and_subtitles_hold_the_edit(visit, starter):
    page = with_sample(visit(starter))
    score(page, TEXT.replace("village", "Factory,"))
    expect(page.locator(".word.doubtful")).to_contain_text(["Factory,"])
    expect(page.locator("#verdict")).to_contain_text(re.compile("does not support.*“Factory,”"))
    expect(page.locator(".word", has_text="morning")).not_to_have_class(re.compile("doubtful"))
    name, srt = download(page, "Download SRT subtitles")
    assert name == "sample.srt"
    number, times, *lines = srt.strip().split("\n")
    assert number == "1" and re.fullmatch(r"00:00:00,\d{3} --> 00:00:0[23],\d{3}", times)
    assert " ".join(lines) == TEXT.replace("village", "Factory,") and max(map(len, lines)) <= 42

    press(page, "Undo edits")
    expect(page.locator(".word")).to_have_text(WORDS)
    assert download(page, "Download text") == ("sample.txt", TEXT + "\n")


def test_the_microphone_gives_live_words_and_then_a_recording(visit, starter):
    page = visit(starter, permissions=["microphone"])
    press(page, "Speak")
    expect(page.locator("#transcript")).to_contain_text(re.compile("morning train.*village"))
    expect(page.locator("#facts")).to_have_text("Listening…")
    press(page, "Stop")
    expect(page.get_by_role("button", name="Play")).to_be_enabled()
    heard = " ".join(page.locator(".word").all_inner_texts())
    assert jiwer.process_words(TEXT, heard).hits >= 7
    assert starter.metric("portavox_sessions") == 0


def test_errors_are_put_in_words(visit, starter):
    page = visit(starter, permissions=[])
    upload(page, "notes.txt", b"this is no recording")
    expect(page.get_by_role("alert")).to_have_text(
        starter.transcribe(b"this is no recording").json()["error"]["message"]
    )
    press(page, "Speak")
    expect(page.get_by_role("alert")).to_contain_text("not allowed to use the microphone")
    score(with_sample(page), "日本")
    expect(page.get_by_role("alert")).to_contain_text("日")
    expect(page.get_by_label("Change the text")).to_have_value("日本")


def test_file_names_and_transcripts_stay_text(visit, starter):
    page = visit(starter)
    word = {"word": MARKUP, "start": 0.1, "end": 0.5, "confidence": 0.7}
    reply = json.dumps({"text": MARKUP, "duration": 3, "words": [word]})
    page.route("**/v1/audio/transcriptions", lambda route: route.fulfill(body=reply))  # no model says this
    upload(page, MARKUP + ".wav", sample.PATH.read_bytes())
    expect(page.locator(".word.unsure")).to_have_text(MARKUP)
    expect(page.locator("#name")).to_have_text(MARKUP + ".wav")
    expect(page.locator("main img")).to_have_count(0)
    vtt = "WEBVTT\n\n00:00:00.100 --> 00:00:01.100\n&lt;img src=x onerror=alert(1)&gt;\n\n"
    assert download(page, "Download VTT subtitles")[1] == vtt


def test_the_key_is_asked_for_once_and_serves_uploads_and_the_microphone(visit, locked):
    page = visit(locked, permissions=["microphone"])
    enter_key(page, "wrong")
    expect(page.get_by_text("That key was not accepted.")).to_be_visible()
    enter_key(page, KEY)
    expect(page.locator("#precision")).to_have_text("FP32")
    page.reload()
    upload(page, "clip.flac", clips()[0]["path"].read_bytes())
    expect(page.locator(".word")).to_have_text(clips()[0]["written"].split())
    press(page, "Speak")
    expect(page.locator("#facts")).to_have_text("Listening…")
    assert locked.metric("portavox_sessions") == 1


def test_everything_works_by_keyboard(visit, starter):
    page = visit(starter)

    def tab_to(selector):
        for _ in range(12):
            page.keyboard.press("Tab")
            if page.locator(selector).and_(page.locator(":focus")).count():
                return
        pytest.fail(f"Tab never reaches {selector}")

    tab_to("#sample")
    page.keyboard.press("Enter")
    expect(page.locator(".word")).to_have_text(WORDS)
    tab_to("#seek")
    page.keyboard.press("ArrowRight")
    assert float(page.get_by_label("Position").input_value()) > 0.2
    tab_to(".word")
    for key in ("End", "ArrowLeft", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("[aria-current]")).to_have_text(WORDS[-3])
    tab_to("#edit")
    page.keyboard.press("Enter")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#verdict")).to_contain_text("Loss")
    expect(page.locator("#edit")).to_be_focused()


def test_it_fits_a_small_phone_in_the_dark(visit, starter):
    phone = {"viewport": {"width": 320, "height": 640}, "has_touch": True}
    page = visit(starter, color_scheme="dark", **phone)
    upload(page, "a" * 200 + ".wav", sample.PATH.read_bytes())
    expect(page.locator(".word")).to_have_text(WORDS)
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    expect(page.locator("body")).to_have_css("background-color", re.compile(r"rgb\(\d\d, \d\d, \d\d\)"))


def test_the_api_reference_works_offline_and_without_a_key(visit, locked):
    page = visit(locked, "/docs")
    page.get_by_text("/healthz").click()
    press(page, "Try it out")
    press(page, "Execute")
    expect(page.locator(".live-responses-table")).to_contain_text("ready")


@pytest.mark.parametrize("path", ["/static/missing.js", "/static/..%2f__init__.py", "/static/"])
def test_only_the_pages_own_files_are_served(locked, path):
    assert locked.client.get(path).json()["error"]["code"] == "not_found"
