"""Speak WAV files through an agent framework, and print its final texts. Runs in the frameworks' environment.

usage: talk.py livekit|pipecat URL MODEL KEYWORDS WAV...

As in a call, audio is sent without a break. Each file starts once the previous one's text has arrived.
"""

import asyncio
import json
import sys
import wave

RATE, FRAME_SECONDS = 16_000, 0.02
FRAME = bytes(round(2 * RATE * FRAME_SECONDS))
PAUSE = 50  # frames, before the first file and after each text
KEY = "key"


async def speak(push, paths, texts):
    async def send(audio):
        for start in range(0, len(audio), len(FRAME)):
            await push(audio[start : start + len(FRAME)].ljust(len(FRAME), b"\0"))
            await asyncio.sleep(FRAME_SECONDS)

    await send(FRAME * PAUSE)
    for count, path in enumerate(paths, 1):
        with wave.open(path) as file:
            await send(file.readframes(file.getnframes()))
        while len(texts) < count:
            await send(FRAME)
        await send(FRAME * PAUSE)


async def livekit(url, model, keywords, paths, texts):
    from livekit import rtc
    from livekit.agents import APIConnectOptions, stt, utils
    from livekit.plugins import openai

    async def push(audio):
        stream.push_frame(rtc.AudioFrame(audio, RATE, 1, len(audio) // 2))

    async def listen():
        async for event in stream:
            if event.type is stt.SpeechEventType.FINAL_TRANSCRIPT:
                texts.append(event.alternatives[0].text)

    async with utils.http_context.open(), asyncio.TaskGroup() as tasks:
        service = openai.STT(
            base_url=f"{url}/v1", api_key=KEY, model=model, keywords=keywords, use_realtime=True
        )
        stream = service.stream(conn_options=APIConnectOptions(max_retry=0))
        tasks.create_task(listen())
        await speak(push, paths, texts)
        await stream.aclose()
        await service.aclose()


async def pipecat(url, model, keywords, paths, texts):
    """Run Pipecat. Its live service sends keywords only as a prompt; its other service uploads each turn."""
    from pipecat.frames.frames import TranscriptionFrame
    from pipecat.services.openai.stt import OpenAIRealtimeSTTService, OpenAISTTService

    if model == "gpt-transcribe":
        settings = OpenAISTTService.Settings(model=model, keywords=keywords)
        service = OpenAISTTService(base_url=f"{url}/v1", api_key=KEY, settings=settings)
    else:
        settings = OpenAIRealtimeSTTService.Settings(
            model=model, prompt=f"We speak of {', '.join(keywords)}."
        )
        address = f"{url.replace('http', 'ws', 1)}/v1/realtime"
        service = OpenAIRealtimeSTTService(base_url=address, api_key=KEY, settings=settings)
    await run_pipecat(service, (TranscriptionFrame,), lambda frame: texts.append(frame.text), paths, texts)


async def run_pipecat(service, kinds, on_frame, paths, texts):
    """Speak through a VAD and a service, and call `on_frame` with its frames of these kinds."""
    from pipecat.audio.vad.silero import SileroVADAnalyzer
    from pipecat.frames.frames import EndFrame, InputAudioRawFrame
    from pipecat.pipeline.pipeline import Pipeline
    from pipecat.pipeline.worker import PipelineWorker
    from pipecat.processors.audio.vad_processor import VADProcessor
    from pipecat.workers.runner import WorkerRunner

    pipeline = Pipeline([VADProcessor(vad_analyzer=SileroVADAnalyzer()), service])
    worker, runner, started = PipelineWorker(pipeline, enable_rtvi=False), WorkerRunner(), asyncio.Event()
    worker.set_reached_downstream_filter(kinds)
    worker.add_event_handler("on_frame_reached_downstream", lambda _, frame: on_frame(frame))
    worker.add_event_handler("on_pipeline_error", lambda _, frame: texts.append(f"ERROR: {frame.error}"))
    worker.add_event_handler("on_pipeline_started", lambda *_: started.set())

    async def call():
        await started.wait()
        await speak(lambda audio: worker.queue_frame(InputAudioRawFrame(audio, RATE, 1)), paths, texts)
        await worker.queue_frame(EndFrame())

    await runner.add_workers(worker)
    await asyncio.gather(runner.run(), call())


if __name__ == "__main__":
    name, url, model, keywords, *paths = sys.argv[1:]
    texts = []
    asyncio.run({"livekit": livekit, "pipecat": pipecat}[name](url, model, keywords.split(), paths, texts))
    print(json.dumps(texts))
