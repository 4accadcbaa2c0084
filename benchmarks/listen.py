"""Measures /v1/listen: the delays of the first word and of the final text, the WER, and the speakers."""

import asyncio
import json
import random
import time
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import jiwer
import numpy as np
from accuracy import decode, read_rows
from common import CHUNK_SECONDS, GAP_SECONDS, RATE, commands, describe, plain, read_clips, serve, speak
from speakers import conversation, report
from websockets.asyncio.client import connect

from portavox.text import whisper_normalized
from support import listen, live
from support.recordings import with_libsndfile
from support.speaker_model import speaker_model


def with_gaps(waveforms):
    return np.concatenate([part for each in waveforms for part in (each, live.silence(GAP_SECONDS))])


async def stream(server, audio, paced, **query):
    """Send audio, in real time if `paced`, and return the results.

    Each gets the key `at`: when it arrived, in seconds from the start of the audio.
    """
    data, size = live.pcm(audio), round(2 * RATE * CHUNK_SECONDS)
    address = f"{server.url.replace('http', 'ws', 1)}/v1/listen?{urlencode(listen.PCM16K | query)}"
    async with connect(address, ping_interval=None, open_timeout=None, proxy=None) as socket:
        began = time.monotonic()

        async def send():
            for end in range(size, len(data) + size, size):  # a microphone sends a chunk once it has ended
                await asyncio.sleep(began + end / (2 * RATE) - time.monotonic() if paced else 0)
                await socket.send(data[end - size : end])
            await socket.send(listen.CLOSE)

        sending = asyncio.create_task(send())
        messages = [json.loads(text) | {"at": time.monotonic() - began} async for text in socket]
        await sending
    return messages[:-1]


def uploaded_words(server, clips):
    """Yield the words of each clip's upload, timed as in the stream of all the clips."""
    start = 0
    for clip in clips:
        fields = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
        words = server.transcribe(clip.path, **fields).json()["words"]
        yield [word | {"start": start + word["start"], "end": start + word["end"]} for word in words]
        start += clip.seconds + GAP_SECONDS


def first_word_delays(first, results):
    """Return how long after its end a clip's first word shows: in any spelling, and in the upload's."""
    shown = [
        (result["at"] - first["end"], plain(word["word"]) == plain(first["word"]))
        for result in results
        for word in listen.words_of(result)
        if word["end"] > first["start"] - GAP_SECONDS / 2 and word["start"] < first["end"] + GAP_SECONDS / 2
    ]
    right = [delay for delay, is_right in shown if is_right]
    return shown[0][0] if shown else np.inf, right[0] if right else np.inf


def final_delays(uploads, finals):
    """Return how long after each clip's last word its text is final, given turns' ends and arrivals."""
    ends = [words[-1]["end"] for words in uploads]
    return [min(finals, key=lambda final: abs(final[0] - end))[1] - end for end in ends]


def show(name, delays):
    median, high = np.percentile(delays, [50, 90], method="higher")
    print(f"{name}: {median:.2f} s (p90 {high:.2f})", flush=True)


def latency(
    manifest: Path,
    model: str = "parakeet",
    precision: str = "auto",
    sentences: int = 12,
    window_ms: int = 500,
):
    """Speak clips of 3 to 5 s in real time, to /v1/listen with interim results, and then to /v1/realtime.

    An upload's word times say where each word ends.
    """
    clips = random.Random(0).sample(
        [clip for clip in read_clips(manifest) if 3 <= clip.seconds <= 5], sentences
    )
    with serve(model, precision) as server:
        describe(server)
        uploads = list(uploaded_words(server, clips))
        audio = with_gaps(clip.audio for clip in clips)
        results = asyncio.run(stream(server, audio, True, interim_results="true", endpointing=window_ms))
        events = asyncio.run(
            speak(server, clips, True, {"type": "server_vad", "silence_duration_ms": window_ms})
        )
    any_spelling, right_spelling = zip(
        *(first_word_delays(words[0], results) for words in uploads), strict=True
    )
    show("first word", any_spelling)
    show("first word, spelled as in the upload", right_spelling)
    finals = [(each["start"] + each["duration"], each["at"]) for each in results if each["speech_final"]]
    show("final text", final_delays(uploads, finals))
    ends = {
        event["item_id"]: event["audio_end_ms"] / 1000 for event in events if event["type"] == live.STOPPED
    }
    finals = [(ends[event["item_id"]], event["at"]) for event in events if event["type"] == live.COMPLETED]
    show("final text on /v1/realtime", final_delays(uploads, finals))


def wer(
    manifest: Path,
    model: str = "parakeet",
    precision: str = "auto",
    every: int = 1,
    window_ms: list[int] = (500,),
    paced: bool = False,
):
    """Compare the WER of final results with that of uploads. Without --paced, few partials are made."""
    rows = read_rows(manifest)[::every]
    # The texts are compared as a whole, since turns do not begin and end with the clips.
    said = whisper_normalized(" ".join(row["text"] for row in rows), "en")
    print(f"{manifest.stem}: {len(rows)} clips, {len(said.split())} words")
    with serve(model, precision) as server:
        describe(server)
        text = " ".join(server.transcribe(row["path"]).json()["text"] for row in rows)
        print(f"uploads: WER {jiwer.wer(said, whisper_normalized(text, 'en')):.2%}", flush=True)
        for window in window_ms:
            query = {"interim_results": "true", "endpointing": window}
            finals = listen.results(asyncio.run(stream(server, with_gaps(map(decode, rows)), paced, **query)))
            text = whisper_normalized(listen.text_of(*finals), "en")
            print(f"endpointing={window}: WER {jiwer.wer(said, text):.2%}", flush=True)


def speakers(
    manifest: Path, model: str = "parakeet", precision: str = "auto", count: int = 10, seed: int = 0
):
    """Diarize the conversations of `speakers.py conversations`, live and as uploads."""
    rows, rng = read_rows(manifest), np.random.default_rng(seed)
    fields = {"speakers": "auto", "response_format": "verbose_json", "timestamp_granularities[]": "word"}
    recordings = {"live": [], "uploads": []}
    with serve(model, precision, "--speaker-model", speaker_model()) as server:
        for _ in range(count):
            audio, spans = conversation(rows, rng)
            found = {
                "live": listen.words_of(*asyncio.run(stream(server, audio, False, diarize="true"))),
                "uploads": server.transcribe(with_libsndfile(audio), **fields).json()["words"],
            }
            for name, words in found.items():
                recordings[name].append(([SimpleNamespace(**word) for word in words], spans))
    for name, diarized in recordings.items():
        report(name, diarized)


if __name__ == "__main__":
    commands(latency, wer, speakers)
