"""The fake model that the service's tests share. It stands in for a `Recognizer`, and needs no PyTorch.

    model = FakeModel("hello world")             # these words for every clip
    model = FakeModel(lambda task: ...)          # a string, a list of `Word`s or a whole result for each
    model.hold(), model.release()                # stop batches on the device, and let them go on
    model.fail(ValueError(), on_seconds=5.5)     # fail every batch that holds a clip of this length
    async with running_engine(model) as engine: ...
    model.batches                                # the seconds of each clip in each batch so far

For anything more, subclass it and override `transcribe`.
"""

import asyncio
import functools
import math
import threading
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from types import SimpleNamespace

import numpy as np

from portavox.engine import Engine
from portavox.engine.scheduler import RTF_PRIOR_AUDIO_SECONDS
from portavox.pipeline.resolved_request import resolve
from portavox.request import TranscribeRequest
from portavox.settings import PipelineSettings
from portavox_models.capabilities import Capabilities
from portavox_models.results import SAMPLE_RATE, Transcript, Word
from portavox_models.tasks import EmbedResult, ScoreResult, StreamStepResult, Transcribe, TranscribeResult

TIMEOUT_SECONDS = 60  # after which a test that is stuck fails


def timed_words(text, shift=0.0, confidence=1.0):
    """Return the words of a text, each 0.4 s long, one every 0.5 s from `shift` on."""
    return [Word(w, shift + i / 2, shift + i / 2 + 0.4, confidence) for i, w in enumerate(text.split())]


def silent_task(seconds):
    return Transcribe(np.zeros(round(seconds * SAMPLE_RATE), np.float32))


def seconds_of(task):
    return len(task.waveform) / SAMPLE_RATE


def fake_device(backend="cpu", gib=1, integrated=False, processes=1):
    """Return the parts of a `DeviceReport` that the service reads."""
    return SimpleNamespace(
        backend=backend,
        device=backend,
        precision="fp32",
        memory_bytes=gib * 2**30,
        integrated=integrated,
        processes=processes,
        fallbacks=[],
    )


class FakeModel:
    """A recognizer, and its own runner. It works in stages: `prepare`, `compute`, `finish` and `reload`."""

    languages = ("en",)

    def __init__(self, script="", *, name="fake", device=None, steps_per_batch=1):
        self.script = script
        self.name = name
        self.report = device or fake_device()
        self.runner = self
        self.canary = SimpleNamespace(is_on=False)
        self.max_batch_seconds = math.inf
        self.is_loaded = True

        # What it has been given, in order. A batch is the list of its clips' seconds.
        self.prepared = []
        self.batches = []  # as each reaches the device, before any hold
        self.steps = []  # the batch of each step, before any hold
        self.tasks = []  # as each is transcribed
        self.reloads = 0

        self._steps_per_batch = steps_per_batch
        self._held = defaultdict(bool)
        self._released = threading.Condition()
        self._failures = {}

    # For the test

    @property
    def clip_seconds(self):
        """Return the length of each clip that has been transcribed."""
        return [seconds_of(task) for task in self.tasks]

    def transcribe(self, task):
        """Return one task's text, words or whole result."""
        return self.script(task) if callable(self.script) else self.script

    def hold(self, stage="compute"):
        """Block this stage until `release`."""
        self._held[stage] = True

    def release(self, stage=None):
        """Let one stage go on, or all of them."""
        with self._released:
            for each in [stage] if stage else list(self._held):
                self._held[each] = False
            self._released.notify_all()

    def fail(self, error, stage="compute", on_seconds=None):
        """Raise `error` in this stage until `recover`: always, or for batches with a clip of this length."""
        self._failures[stage] = error, on_seconds

    def recover(self):
        self._failures.clear()

    # For the service

    @property
    def capabilities(self):
        is_multilingual = len(self.languages) > 1
        return Capabilities(self.languages, language_bias=is_multilingual, keywords=True, scoring=True)

    def prepare(self, tasks):
        self.prepared.append([seconds_of(task) for task in tasks])
        self._enter("prepare", tasks)
        return list(tasks)

    def compute_in_steps(self, tasks):
        batch = [seconds_of(task) for task in tasks]
        self.batches.append(batch)
        for step in range(self._steps_per_batch):
            if step:
                yield
            self.steps.append(batch)
            self._enter("compute", tasks)
            assert self.is_loaded
        results = [_as_result(self.transcribe(task)) for task in tasks]
        self.tasks += tasks
        return tasks, results

    def finish(self, outputs):
        tasks, results = outputs
        self._enter("finish", tasks)
        return results

    def unload(self):
        self.is_loaded = False

    def reload(self):
        self.reloads += 1
        self._enter("reload", [])
        self.is_loaded = True

    def padded_seconds(self, lengths):
        return len(lengths) * max(lengths) / SAMPLE_RATE

    def normalize(self, text, style="exact"):
        return text

    def compile_keywords(self, keywords, prompt="", languages=()):
        forms = {keyword: [SimpleNamespace(written=keyword)] for keyword in keywords}
        return SimpleNamespace(forms=forms, skipped=()) if forms else None

    def usual_entropy(self):
        return 0.0

    def memory_bytes(self):
        return 1

    def _enter(self, stage, tasks):
        with self._released:
            assert self._released.wait_for(lambda: not self._held[stage], TIMEOUT_SECONDS)
        if stage in self._failures:
            error, seconds = self._failures[stage]
            if seconds is None or seconds in map(seconds_of, tasks):
                raise error


def _as_result(answer):
    if isinstance(answer, TranscribeResult | ScoreResult | EmbedResult | StreamStepResult):
        return answer
    words = tuple(timed_words(answer) if isinstance(answer, str) else answer)
    return TranscribeResult(Transcript(" ".join(word.word for word in words), words))


@asynccontextmanager
async def running_engine(*models, limits=None, unload_after=None, clock=time.monotonic, **settings):
    """Run a real engine over fake models. Its loop starts at the block's first `await`."""
    names = [model.name for model in models]
    settings = PipelineSettings(model=names[0], extra_model=names[1:], **settings)
    engine = Engine(settings, limits, unload_after=unload_after, clock=clock)
    await engine.load(*(lambda model=model: model for model in models))
    running = asyncio.create_task(engine.run())
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            yield engine
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
        for model in models:
            model.release()


def resolved_for(engine, **fields):
    """Return a request with these fields, resolved for the engine's default model."""
    return resolve(TranscribeRequest(**fields), engine.models.default, engine.settings)


def pretend_speed(engine, real_time_factor):
    """Have a new engine measure this speed, from a batch that never reaches its model."""
    scheduler = engine.scheduler
    with engine.admit() as ticket:
        ticket.submit(silent_task(100 - RTF_PRIOR_AUDIO_SECONDS))
        time_slice = scheduler.start_slice(scheduler.next_batch())
        scheduler.end_slice(time_slice)
        scheduler.charge(time_slice, 100 * real_time_factor, is_complete=True)
        scheduler.release(time_slice.batch)


async def until(condition):
    """Wait until the condition holds, while the event loop goes on."""
    async with asyncio.timeout(TIMEOUT_SECONDS):
        while not condition():
            await asyncio.sleep(0.001)


def synchronous(test):
    """Let pytest call an `async def` test, in an event loop of its own."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run
