"""Speak WAV files through a client of Deepgram's, and print its results. Runs in the frameworks' environment.

usage: talk_deepgram.py sdk|livekit|pipecat URL KEYTERMS WAV...

Each result is printed as whether it is final, its text, and the start and end of each word.
"""

import asyncio
import json
import sys

from talk import KEY, RATE, run_pipecat, speak

results = []
turns = []  # has an entry for each turn that has ended


def note(is_final, text, times):
    results.append({"is_final": is_final, "text": text, "times": times})


def note_message(message):
    [alternative] = message.channel.alternatives
    note(message.is_final, alternative.transcript, [[word.start, word.end] for word in alternative.words])
    if message.speech_final:
        turns.append(None)


async def sdk(url, keyterms, paths):
    from deepgram import AsyncDeepgramClient, DeepgramClientEnvironment

    address = url.replace("http", "ws", 1)
    environment = DeepgramClientEnvironment(base=url, production=address, agent=address, agent_rest=url)
    client = AsyncDeepgramClient(api_key=KEY, environment=environment)
    switches = {"interim_results": "true", "vad_events": "true", "utterance_end_ms": "1000"}
    kinds = set()

    async def listen():
        async for message in connection:
            type(message).model_validate(message.model_dump())  # the SDK itself does not check them
            kinds.add(type(message).__name__.removeprefix("ListenV1"))
            if message.type == "Results":
                note_message(message)

    async with client.listen.v1.connect(
        model="nova-3", encoding="linear16", sample_rate=str(RATE), keyterm=keyterms, **switches
    ) as connection:
        listening = asyncio.create_task(listen())
        await connection.send_keep_alive()
        await speak(connection.send_media, paths, turns)
        await connection.send_close_stream()
        await listening
    assert kinds == {"SpeechStarted", "Results", "UtteranceEnd", "Metadata"}, kinds


async def livekit(url, keyterms, paths):
    from livekit import rtc
    from livekit.agents import APIConnectOptions, stt, utils
    from livekit.plugins import deepgram

    kinds = stt.SpeechEventType

    async def push(audio):
        stream.push_frame(rtc.AudioFrame(audio, RATE, 1, len(audio) // 2))

    async def listen():
        async for event in stream:
            if event.type in (kinds.INTERIM_TRANSCRIPT, kinds.FINAL_TRANSCRIPT):
                [said] = event.alternatives
                times = [[word.start_time, word.end_time] for word in said.words]
                note(event.type is kinds.FINAL_TRANSCRIPT, said.text, times)
            elif event.type is kinds.END_OF_SPEECH:
                turns.append(None)

    async with utils.http_context.open(), asyncio.TaskGroup() as tasks:
        service = deepgram.STT(base_url=f"{url}/v1/listen", api_key=KEY, keyterm=keyterms)
        stream = service.stream(conn_options=APIConnectOptions(max_retry=0))
        tasks.create_task(listen())
        await speak(push, paths, turns)
        stream.end_input()


async def pipecat(url, keyterms, paths):
    """Run Pipecat, whose own VAD sends Finalize at the end of each turn."""
    from pipecat.frames.frames import InterimTranscriptionFrame, TranscriptionFrame
    from pipecat.services.deepgram.stt import DeepgramSTTService

    service = DeepgramSTTService(
        base_url=url, api_key=KEY, settings=DeepgramSTTService.Settings(keyterm=keyterms)
    )
    kinds = InterimTranscriptionFrame, TranscriptionFrame
    await run_pipecat(service, kinds, lambda frame: note_message(frame.result), paths, turns)


if __name__ == "__main__":
    name, url, keyterms, *paths = sys.argv[1:]
    asyncio.run({"sdk": sdk, "livekit": livekit, "pipecat": pipecat}[name](url, keyterms.split(), paths))
    print(json.dumps(results))
