"""Tests that the page sends the options that the user set, and no others."""

import json
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from .steps import (
    CLIP,
    CLIPS,
    KEY,
    SAID,
    answer_with,
    drop,
    finished,
    held,
    lines,
    matroska,
    posts,
    press,
    retype,
    sent_forms,
    talk,
    timed,
    upload,
    with_file,
)


def test_an_option_that_changes_during_a_transcription_is_not_taken_as_applied(visit, locked):
    page = visit(locked)
    with held(page, "transcriptions"):
        upload(page, "talk.flac", CLIP)
        page.get_by_label("Keywords").fill("late")
    press(finished(page), "Transcribe again")
    expect(finished(page).get_by_role("button", name="Transcribe again")).to_be_hidden()


def test_the_lists_fill_when_a_key_is_given_after_not_now(visit, locked):
    page = visit(locked, key=None)
    press(page, "Not now")
    models = {"data": [{"id": name, "languages": ["en"]} for name in ("fastconformer_tdt", "other")]}
    page.route("**/v1/models", lambda route: route.fulfill(json=models))  # the tiny model lists no language
    expect(page.get_by_role("alert")).to_contain_text("needs an API key")
    upload(page, "bad.wav", b"this is no recording")
    page.get_by_label("API key", exact=True).fill(KEY)
    press(page, "Continue")
    expect(page.get_by_label("Language").locator("option")).to_have_text(["Automatic", "English"])
    expect(page.locator("#pick-model option")).to_have_text(["Automatic", "fastconformer_tdt", "other"])
    expect(page.locator("#precision")).to_have_text("FP32")


def test_a_second_sound_track_can_be_chosen_for_its_own_file(visit, locked):
    page = with_file(visit(locked), matroska([CLIPS[5]["audio"], CLIPS[0]["audio"]]), "two.mkv")
    expect(lines(page)).to_have_text([SAID])
    expect(page.locator(".warning")).to_contain_text("Choose another under Sound track")
    page.get_by_label("Sound track").select_option(label="2")
    press(page, "Transcribe again")
    expect(lines(page)).to_have_text([CLIPS[0]["written"]])
    retype(finished(page), CLIPS[0]["written"].rsplit(" ", 1)[0])
    press(page, "Check")
    expect(page.locator(".gap q")).to_have_text(CLIPS[0]["written"].split()[-1])
    upload(page, "talk.flac", CLIP)
    press(page, "Replace it")
    expect(lines(page)).to_have_text([SAID])
    expect(page.get_by_label("Sound track")).to_be_hidden()


def test_formatting_is_sent_only_when_it_is_set_and_live_too(visit, locked):
    page = visit(locked, permissions=["microphone"])
    forms, addresses, frames = sent_forms(page), [], []
    page.on("websocket", lambda socket: addresses.append(socket.url))
    page.on("websocket", lambda socket: socket.on("framesent", lambda frame: frames.append(frame)))
    with_file(page)
    assert forms()[0].keys() == {"file", "response_format", "stream", "timestamp_granularities"}
    page.get_by_text("Formatting and redaction").click()
    page.get_by_label("Numbers").first.select_option("digits")
    page.get_by_label("Fillers").select_option("drop")
    page.get_by_label("Replace").first.fill("three=tree, oak\n\nbee=B")
    page.get_by_label("Cards").check()
    page.get_by_label("IBANs").check()
    press(page, "Transcribe again")
    finished(page)
    formatting = {
        "numbers": "digits",
        "fillers": "drop",
        "replace": ["three=tree, oak", "bee=B"],
        "redact": ["card", "iban"],
    }
    assert {name: forms()[1][name] for name in formatting} == formatting
    press(page, "Speak")
    expect(page.locator("#facts")).to_have_text("Listening…")
    assert parse_qs(urlsplit(addresses[0]).query) == {
        "encoding": ["linear16"],
        "sample_rate": ["16000"],
        "interim_results": ["true"],
        "numerals": ["true"],
        "filler_words": ["false"],
        "redact": formatting["redact"],
    }
    assert json.loads(frames[0])["replace[]"] == formatting["replace"]


def test_redacted_speech_does_not_come_back_through_a_check_or_a_script(visit, locked):
    page = visit(locked)
    first_word = SAID.split()[0]
    answer_with(page, timed(f"{first_word} [CARD]", 0), redactions=[{"kind": "card", "start": 0.5, "end": 3}])
    sent = posts(with_file(page))
    retype(page, first_word)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#summary")).to_contain_text("A redacted text is not checked")
    drop(page, {"script.txt": first_word.encode()})
    press(page, "Align to talk.flac")
    press(page, "Replace it")
    expect(page.locator(".warning")).to_contain_text("nothing in it is redacted")
    expect(page.locator(".gap")).to_have_count(0)
    assert sent.count("alignments") == 1


def test_translation_is_offered_if_a_model_can_do_it(visit, locked):
    page = visit(locked)
    expect(page.locator("#precision")).to_have_text("FP32")
    expect(page.get_by_label("Translate into English")).to_be_hidden()
    [model] = locked.client.get("/v1/models").json()["data"]
    reply = {
        "duration": 15,
        "language": "english",
        "segments": [{"start": 1, "end": 3, "text": " Good morning."}],
    }
    page.route("**/v1/models", lambda route: route.fulfill(json={"data": [model | {"translation": True}]}))
    page.route("**/v1/audio/translations", lambda route: route.fulfill(json=reply))
    page.reload()
    page.get_by_label("Translate into English").check()
    expect(lines(with_file(page, talk(15)))).to_have_text(["Good morning."])
    expect(page.locator("#facts")).to_contain_text("Translated into English")
    expect(page.get_by_role("button", name="Check")).to_be_hidden()
