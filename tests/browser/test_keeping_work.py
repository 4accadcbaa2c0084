"""Tests that the page discards a user's edits only when the user agrees."""

import io

import soundfile
from playwright.sync_api import expect

from .steps import CLIP, SAID, download, finished, lines, press, retype, upload, with_file

MINE = "My own words"


def edited(page):
    retype(with_file(page), MINE)
    return page


def speaking(page):
    press(page, "Speak")
    expect(page.locator("#facts")).to_have_text("Listening…")
    expect(page.locator("#clock")).not_to_have_text("0:00")
    return page


def test_going_back_asks_until_the_edit_is_downloaded(visit, locked):
    page = edited(visit(locked))
    with page.expect_event("dialog") as asked:
        page.evaluate("setTimeout(() => history.back())")
    assert asked.value.type == "beforeunload"
    asked.value.dismiss()
    assert download(page, "Download text")[1].decode().startswith(MINE)
    dialogs = []
    page.on("dialog", lambda dialog: (dialogs.append(dialog), dialog.accept()))
    page.go_back()
    assert (page.url, dialogs) == ("about:blank", [])


def test_another_file_asks_first_and_a_bad_one_costs_nothing(visit, locked):
    page = edited(visit(locked))
    upload(page, "other.flac", CLIP)
    press(page, "Keep it")
    upload(page, "bad.wav", b"this is no recording")
    press(page, "Replace it")
    expect(page.get_by_role("alert")).to_contain_text("not audio")
    expect(page.locator("#name")).to_have_text("talk.flac")
    expect(lines(page).first).to_have_text(MINE)
    upload(page, "other.flac", CLIP)
    press(page, "Replace it")
    expect(lines(page)).to_have_text([SAID])


def test_the_api_reference_opens_beside_the_work(visit, locked):
    page = edited(visit(locked))
    with page.expect_popup() as opened:
        page.get_by_role("link", name="API reference").click(no_wait_after=True)
    opened.value.wait_for_url("**/docs", wait_until="commit")
    expect(lines(page).first).to_have_text(MINE)


def test_an_edit_outlives_a_check_that_fails(visit, locked):
    page = visit(locked)
    page.route("**/v1/audio/alignments", lambda route: route.abort())
    expect(edited(page).get_by_role("alert")).to_contain_text("could not be reached")
    assert MINE in download(page, "Download SRT subtitles")[1].decode()
    page.unroute("**/v1/audio/alignments")
    press(page, "Check")
    expect(page.locator("#summary")).to_contain_text("does not support")


def test_cancelling_after_stop_keeps_the_recording(visit, locked):
    page = speaking(visit(locked, permissions=["microphone"]))
    held = []
    page.route("**/v1/audio/transcriptions", lambda route: held.append(route))
    press(page, "Stop")
    press(page, "Cancel")
    name, content = download(page, "Download audio")
    assert name == "Recording.wav" and soundfile.info(io.BytesIO(content)).duration >= 1
    held[0].abort()
    page.unroute("**/v1/audio/transcriptions")
    press(page, "Transcribe again")
    finished(page)


def test_the_sample_asks_before_it_ends_a_recording(visit, locked):
    page = speaking(visit(locked, permissions=["microphone"]))
    press(page, "Try the sample")
    press(page, "Keep it")
    expect(page.locator("#facts")).to_have_text("Listening…")
    press(page, "Try the sample")
    press(page, "Replace it")
    expect(finished(page).locator("#name")).to_have_text("sample.wav")
    expect(page.locator("#record")).to_have_text("Speak")
