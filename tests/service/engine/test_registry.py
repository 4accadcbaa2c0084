"""Models by name, and their unloading and reloading."""

import asyncio

import pytest

from portavox.engine import UnavailableError
from portavox.engine import engine as engine_module
from portavox_models.errors import CheckpointError, PortavoxError
from support.fake_model import FakeModel, running_engine, silent_task, synchronous, until


@pytest.fixture(autouse=True)
def quick_watchdog(monkeypatch):
    monkeypatch.setattr(engine_module, "WATCHDOG_INTERVAL_SECONDS", 0.001)


def models(*names):
    """Return models that each write their own name."""
    return [FakeModel(name, name=name) for name in names]


async def ask(engine, name):
    with engine.admit() as ticket:
        await engine.models.assign(ticket, name)
        return (await ticket.submit(silent_task(1))).transcript.text


@synchronous
async def test_requests_that_wait_together_are_each_answered_by_their_own_model():
    async with running_engine(*models("a", "b", "c")) as engine:
        assert await asyncio.gather(*(ask(engine, name) for name in "aabcb")) == list("aabcb")


@synchronous
async def test_a_model_is_reloaded_once_for_all_who_wait_while_the_others_serve():
    a, b = models("a", "b")
    b.hold("reload")
    async with running_engine(a, b, unload_after=0) as engine:
        await until(lambda: not b.is_loaded)
        leaving, *staying = (asyncio.create_task(ask(engine, "b")) for _ in range(3))
        await until(lambda: b.reloads)
        leaving.cancel()
        assert await ask(engine, "a") == await ask(engine, "whisper-1") == "a"
        b.release()
        assert (await asyncio.gather(*staying), b.reloads) == (["b", "b"], 1)
        await until(lambda: not b.is_loaded)
        assert a.is_loaded


@synchronous
async def test_a_model_stays_for_an_open_ticket_and_for_a_batch_whose_client_has_left():
    a, b = models("a", "b")
    b.hold()
    async with running_engine(a, b, unload_after=0) as engine:
        with engine.admit() as ticket:
            await engine.models.assign(ticket, "b")
            await asyncio.sleep(0.02)
            assert engine.models.is_loaded(b)
            ticket.submit(silent_task(1))
            await until(lambda: b.batches)
        await asyncio.sleep(0.02)
        assert engine.models.is_loaded(b)
        b.release()
        await until(lambda: not b.is_loaded)


@synchronous
async def test_a_model_that_fails_to_reload_is_tried_again_by_the_next_request():
    a, b = models("a", "b")
    b.fail(CheckpointError("Cannot load /private/b.nemo"), "reload")
    async with running_engine(a, b, unload_after=0) as engine:
        await until(lambda: not b.is_loaded)
        with pytest.raises(UnavailableError, match="b could not be loaded again") as refusal:
            await ask(engine, "b")
        assert "private" not in str(refusal.value)
        b.recover()
        assert await ask(engine, "b") == "b"


@synchronous
async def test_a_published_model_answers_to_its_short_name():
    async with running_engine(*models("a", "nvidia/parakeet-tdt-0.6b-v3")) as engine:
        assert await ask(engine, "parakeet") == "nvidia/parakeet-tdt-0.6b-v3"
        assert await ask(engine, "jasper") == "a"


@pytest.mark.parametrize("names", [["a", "b", "a"], ["a", "ensemble"]])
@synchronous
async def test_a_name_means_one_model(names):
    with pytest.raises(PortavoxError, match=f"the name {names[-1]} is taken twice"):
        async with running_engine(*models(*names)):
            pass
