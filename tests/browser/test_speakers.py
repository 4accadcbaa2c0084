"""Tests speaker turns and names. The tiny model's words are nonsense here, but the voices are real."""

import re

import numpy as np
from playwright.sync_api import expect

from support import read_audio
from support.recordings import RATE, with_libsndfile

from .steps import cues, download, drop, finished, lines, posts, press, retype, subtitles, with_file

NAME = "<b>Zoë</b> & co"


def test_a_speakers_name_lasts_through_edits_and_a_script_and_is_in_every_download(visit, locked, shared):
    voices = [
        read_audio(shared / f"speech/other/{name}.ogg") for name in ("1998-15444-0000", "2033-164914-0000")
    ]
    call = with_libsndfile(np.concatenate([voice[RATE // 2 :][: 3 * RATE] for voice in voices]))
    text = locked.transcribe(call, speakers="auto", response_format="text").text
    labels = re.findall(r"(?m)^\[(.*?)\]", text)
    renamed = [label.replace(labels[-1], NAME) for label in labels]
    assert len(set(labels)) > 1

    page = visit(locked)
    page.get_by_label("Label speakers").check()
    turns = with_file(page, call).locator(".speaker:visible")
    expect(turns).to_have_text(labels)
    script = "\n".join(lines(page).all_text_contents())
    assert subtitles(page) == locked.transcribe(call, speakers="auto", response_format="srt").text
    assert download(page, "Download text")[1].decode() == text

    sent = posts(page)
    turns.last.click()
    page.keyboard.type(NAME)
    retype(page, "Hello", row=-1)
    expect(page.locator("#summary")).to_contain_text("does not support")
    expect(turns).to_have_text(renamed)
    assert cues(subtitles(page).replace("\u2060", ""))[-1] == f"[{NAME}] Hello"
    assert subtitles(page, "VTT").endswith("<v &lt;b&gt;Zoë&lt;/b&gt; &amp; co>Hello\n\n")

    drop(page, {"script.txt": script.encode()})
    press(page, "Align to talk.flac")
    expect(lines(page).last).not_to_have_text("Hello")
    expect(finished(page).locator(".speaker:visible")).to_have_text(renamed)
    assert download(page, "Download text")[1].decode() == text.replace(labels[-1], NAME)
    assert "transcriptions" not in sent
