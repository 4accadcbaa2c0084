"""The page, as a person uses it."""

import json
import re

import jiwer
import pytest
from playwright.sync_api import expect

from portavox_models.starter import sample
from support import clips
from support.server import serve

from .steps import (
    CLIP,
    KEY,
    SAID,
    TEXT,
    WORDS,
    answer_with,
    cues,
    drop,
    finished,
    lines,
    position,
    press,
    sent_forms,
    subtitles,
    talk,
    timed,
    upload,
    with_file,
)

MARKUP = "<img src=x onerror=alert(1)>"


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


def test_a_dropped_file_is_transcribed(visit, locked):
    page = visit(locked)
    drop(page, {"dropped.flac": CLIP})
    expect(lines(page)).to_have_text([SAID])
    expect(page.locator("#name")).to_have_text("dropped.flac")


def test_a_long_file_shows_progress_and_text_as_it_comes_and_cancel_keeps_that_text(visit, locked):
    page = visit(locked)
    network = page.context.new_cdp_session(page)  # slow it, or no progress would be visible
    slow = {"offline": False, "latency": 0, "downloadThroughput": 1500, "uploadThroughput": 1e6}
    expect(page.locator("#precision")).to_have_text("FP32")
    network.send("Network.emulateNetworkConditions", slow)
    upload(page, "talk.flac", talk(180))
    expect(page.locator("#facts")).to_have_text(re.compile(r"Transcribing… [1-9]\d?%"))
    assert 0 < page.get_by_role("progressbar").evaluate("(bar) => bar.value") < 1
    expect(lines(page).first).to_contain_text("Hello")
    press(page, "Cancel")
    expect(page.locator("#facts")).to_contain_text("Stopped early")
    assert 0 < lines(page).count() < 180 / 5


def test_the_language_and_keywords_reach_the_server(visit, starter):
    page = visit(starter)
    expect(page.get_by_label("Language").locator("option")).to_have_text(["Automatic", "English"])
    page.get_by_label("Language").select_option(label="English")
    page.get_by_label("Keywords").fill("little village, " + "x" * 101)
    press(page, "Try the sample")
    expect(page.get_by_role("alert")).to_contain_text("A keyword has 101 characters")
    page.get_by_label("Keywords").fill("little village,")
    forms = sent_forms(page)
    press(page, "Try the sample")
    expect(finished(page).locator("#facts")).to_contain_text("English")
    assert [forms()[0]["language"], forms()[0]["keywords"]] == ["en", "little village"]
    expect(page.get_by_role("button", name="Transcribe again")).to_be_hidden()
    page.get_by_label("Keywords").fill("seven")
    expect(page.get_by_role("button", name="Transcribe again")).to_be_visible()


def test_warnings_stand_at_their_times(visit, locked):
    page = visit(locked)
    missed = {"code": "missed_speech", "message": "A voice.", "start": 5.2, "end": 7}
    answer_with(
        page, timed("a", 0), timed("b", 12), warnings=[missed, {"code": "truncated", "message": "Cut short."}]
    )
    rows = with_file(page, talk(15)).locator("#transcript > *")
    expect(rows).to_have_text(["Cut short.", "0:00a", "0:05A voice.", "0:12b"])
    press(page, "Play from 0:05")
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    assert position(page) >= 5.2


def test_the_microphone_gives_live_words_and_then_a_recording(visit, starter):
    page = visit(starter, permissions=["microphone"])
    press(page, "Speak")
    expect(page.locator("#transcript")).to_contain_text(re.compile("morning train.*village"))
    expect(page.locator("#facts")).to_have_text("Listening…")
    press(page, "Stop")
    expect(finished(page).get_by_role("button", name="Play", exact=True)).to_be_enabled()
    shown = " ".join(page.locator(".word").all_inner_texts())
    assert jiwer.process_words(TEXT, shown).hits >= 7
    assert starter.metric("portavox_sessions") == 0


def test_live_keywords_reach_the_server_outside_the_url(visit, starter):
    page, sockets = visit(starter, permissions=["microphone"]), []
    page.on("websocket", lambda socket: sockets.append(socket))
    page.get_by_label("Keywords").fill("x" * 101)
    press(page, "Speak")
    expect(page.get_by_role("alert")).to_contain_text("A keyword has 101 characters")
    assert "xxx" not in sockets[0].url


def test_interim_words_are_grey_and_replace_each_other_until_they_are_final(visit, locked):
    def send(transcript, is_final=False):
        result = {"type": "Results", "start": 0, "duration": 1, "is_final": is_final}
        sockets[0].send(json.dumps(result | {"channel": {"alternatives": [{"transcript": transcript}]}}))

    def colour(selector):
        return page.locator(selector).first.evaluate("word => getComputedStyle(word).color")

    page, sockets = visit(locked, permissions=["microphone"]), []
    page.route_web_socket("**/v1/listen*", lambda socket: sockets.append(socket))
    page.reload()
    press(page, "Speak")
    expect(page.locator("#facts")).to_have_text("Listening…")
    send("I scream")
    expect(page.locator(".word.interim")).to_have_text(["I", "scream"])
    send("Ice cream", is_final=True)
    send("please")
    expect(page.locator(".word")).to_have_text(["Ice", "cream", "please"])
    expect(page.locator(".word.interim")).to_have_text(["please"])
    assert colour(".word.interim") != colour(".word")
    sockets[0].send(json.dumps({"type": "Error", "description": "It broke."}))
    expect(page.get_by_role("alert")).to_contain_text("It broke.")
    expect(page.locator(".word.interim")).to_have_count(0)


RECORD_UNTIL_TEXT = """async () => {
  const recorder = new MediaRecorder(await navigator.mediaDevices.getUserMedia({ audio: true }));
  const socket = new WebSocket(`ws://${location.host}/v1/listen`);
  recorder.ondataavailable = ({ data }) => data.size && socket.send(data);
  socket.onopen = () => recorder.start(100);
  const { data } = await new Promise((resolve) => (socket.onmessage = resolve));
  const { mimeType } = recorder;
  recorder.ondataavailable = null;
  recorder.stop();
  socket.close();
  return [mimeType, JSON.parse(data)];
}"""


def test_the_browsers_own_recorder_is_transcribed_while_it_records(visit, starter):
    mime_type, result = visit(starter, permissions=["microphone"]).evaluate(RECORD_UNTIL_TEXT)
    assert mime_type == "audio/webm;codecs=opus"
    assert jiwer.process_words(TEXT, result["channel"]["alternatives"][0]["transcript"]).hits >= 5


def test_errors_are_put_in_words(visit, starter):
    page = visit(starter, permissions=[])
    upload(page, "notes.wav", b"this is no recording")
    expect(page.get_by_role("alert")).to_have_text(
        starter.transcribe(b"this is no recording").json()["error"]["message"]
    )
    press(page, "Speak")
    expect(page.get_by_role("alert")).to_contain_text("not allowed to use the microphone")


def test_file_names_transcripts_and_warnings_stay_text(visit, locked):
    page = visit(locked)
    word = {"word": MARKUP, "start": 0.1, "end": 0.5, "confidence": 0.7}
    answer_with(page, [word], warnings=[{"code": "damaged", "message": MARKUP}])
    with_file(page, CLIP, MARKUP + ".wav")
    expect(page.locator(".word.unsure")).to_have_text(MARKUP.split())
    expect(page.locator(".warning")).to_have_text(MARKUP)
    expect(page.locator("#name")).to_have_text(MARKUP + ".wav")
    expect(page.locator("main img")).to_have_count(0)
    assert cues(subtitles(page, "VTT").replace("WEBVTT\n\n", "1\n")) == ["&lt;img src=x onerror=alert(1)&gt;"]


def test_the_key_is_asked_for_once_and_serves_uploads_and_the_microphone(visit, locked):
    page = visit(locked, key=None, permissions=["microphone"])
    enter_key(page, "wrong")
    expect(page.get_by_text("That key was not accepted.")).to_be_visible()
    enter_key(page, KEY)
    expect(page.locator("#precision")).to_have_text("FP32")
    page.reload()
    upload(page, "clip.flac", clips()[0]["path"].read_bytes())
    expect(finished(page).locator(".word")).to_have_text(clips()[0]["written"].split())
    press(page, "Speak")
    expect(page.locator("#facts")).to_have_text("Listening…")
    assert locked.metric("portavox_sessions") == 1


def test_everything_works_by_keyboard(visit, starter):
    page = visit(starter)

    def tab_to(selector):
        for _ in range(15):
            page.keyboard.press("Tab")
            if page.locator(selector).and_(page.locator(":focus")).count():
                return
        pytest.fail(f"Tab never reaches {selector}")

    tab_to("#sample")
    page.keyboard.press("Enter")
    finished(page)
    tab_to("#seek")
    page.keyboard.press("ArrowRight")
    assert position(page) > 0.2
    tab_to(".line p")
    for key in ("End", "Control+Backspace"):
        page.keyboard.press(key)
    page.keyboard.type("midnight")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#summary")).to_contain_text("does not support “midnight”")
    page.keyboard.press("F8")
    assert page.evaluate("String(getSelection())") == "midnight"
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Play", exact=True)).to_be_visible()
    tab_to("[data-save=txt]")
    with page.expect_download() as started:
        page.keyboard.press("Enter")
    assert started.value.path().read_text() == TEXT.replace("seven", "midnight") + "\n"


def test_it_fits_a_small_phone_in_the_dark_where_a_second_tap_edits(visit, locked):
    phone = {"viewport": {"width": 320, "height": 640}, "has_touch": True}
    page = with_file(visit(locked, color_scheme="dark", **phone), CLIP, "a" * 200 + ".flac")
    page.locator(".word").first.tap()
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    expect(page.get_by_role("textbox", name="Text at")).to_have_count(0)
    page.locator(".word").nth(2).tap()
    page.keyboard.insert_text("x" * 80)
    expect(page.locator("#summary")).to_contain_text("x" * 80)
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    expect(page.locator("body")).to_have_css("background-color", re.compile(r"rgb\(\d\d, \d\d, \d\d\)"))
    press(page, "Align a script")
    assert page.locator("#script").evaluate("(dialog) => dialog.scrollWidth == dialog.clientWidth")


def test_a_phone_has_buttons_to_split_join_and_redo_and_shows_a_failed_download(visit, locked):
    page = with_file(visit(locked, viewport={"width": 360, "height": 560}, has_touch=True, is_mobile=True))
    halves = SAID.split(" ", 1)
    page.locator(".word").nth(1).tap()
    for button, expected in [("Split", halves), ("Join", [SAID]), ("Undo", halves), ("Redo", [SAID])]:
        page.get_by_role("button", name=button).tap()
        expect(lines(page)).to_have_text(expected)
    page.route("**/v1/subtitles", lambda route: route.abort())
    page.get_by_role("button", name="Download SRT subtitles").tap()
    expect(page.get_by_role("alert")).to_contain_text("could not be reached")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("path", ["/static/missing.js", "/static/..%2f__init__.py", "/static/"])
def test_only_the_pages_own_files_are_served(locked, path):
    assert locked.client.get(path).json()["error"]["code"] == "not_found"
