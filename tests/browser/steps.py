"""Provides the user's actions on the page, and the recordings that tests upload."""

import re
from functools import cache
from pathlib import Path

import numpy as np
from playwright.sync_api import expect

from portavox_models.starter import sample
from support import clips
from support.recordings import RATE, with_libsndfile

TEXT = sample.PATH.with_suffix(".txt").read_text().strip()
WORDS = TEXT.split()
KEY = "s3cret/(key)=="
CLIPS = clips()
CLIP, SAID = CLIPS[5]["path"].read_bytes(), CLIPS[5]["written"]  # the tiny model was trained on it
SUPPORTED = "The audio supports your text."


@cache
def talk(seconds):
    """Return a FLAC with a clip every 5 s. The tiny model gets some words wrong when clips are joined."""
    chosen = [CLIPS[index % len(CLIPS)]["audio"] for index in range(seconds // 5)]
    audio = np.concatenate([np.pad(clip, (0, 5 * RATE - len(clip))) for clip in chosen])
    return with_libsndfile(audio, format="FLAC")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def upload(page, name, content, button="Choose a file"):
    with page.expect_file_chooser() as chooser:
        press(page, button)
    chooser.value.set_files({"name": name, "mimeType": "application/octet-stream", "buffer": content})


def drop(page, files):
    make = """(files) => {
        const transfer = new DataTransfer();
        for (const [name, bytes] of files) transfer.items.add(new File([Uint8Array.fromHex(bytes)], name));
        return transfer;
    }"""
    transfer = page.evaluate_handle(make, [[name, content.hex()] for name, content in files.items()])
    page.dispatch_event("body", "drop", {"dataTransfer": transfer})


def finished(page):
    expect(page.locator("#result:visible")).to_have_attribute("data-state", "ready")
    return page


def with_sample(page):
    press(page, "Try the sample")
    expect(finished(page).locator(".word")).to_have_text(WORDS)
    return page


def with_file(page, content=CLIP, name="talk.flac"):
    upload(page, name, content)
    return finished(page)


def lines(page):
    return page.locator(".line p")


def retype(page, text, row=0):
    lines(page).nth(row).click()
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(text)


def type_over(page, word, text):
    page.locator(".word", has_text=re.compile(f"^{word}$")).first.dblclick()
    page.keyboard.type(text)


def download(page, name):
    with page.expect_download() as started:
        press(page, name)
    return started.value.suggested_filename, Path(started.value.path()).read_bytes()


def subtitles(page, form="SRT"):
    return download(page, f"Download {form} subtitles")[1].decode()


def cues(srt):
    """Return the text of each cue, with its line breaks."""
    return [block.split("\n", 2)[2] for block in srt.strip().split("\n\n")]


def position(page):
    return float(page.get_by_label("Position").input_value())


def posts(page):
    """Return a list that collects the last path segment of every later POST."""
    paths = []
    page.on("request", lambda sent: sent.method == "POST" and paths.append(sent.url.rpartition("/")[2]))
    return paths
