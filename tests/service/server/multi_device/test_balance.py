"""One worker's load, and when it moves a client, with the other workers' numbers fixed."""

import asyncio
import pickle
import socket
from contextlib import asynccontextmanager
from functools import partial

import pytest
from starlette.requests import Request
from starlette.responses import Response

from portavox.server.multi_device.balance import BalancedConnection, Balancer, LoadTable
from portavox.server.port import HttpServer
from portavox.settings import Settings
from support.server import PATIENCE

REQUEST = b"POST / HTTP/1.1\r\nHost: here\r\nContent-Length: 2\r\n\r\nhi"


def table_of(loads, ready=(0, 1), full=()):
    table = LoadTable.create(len(loads))
    for number, load in enumerate(loads):
        table.load[number] = load
        table.is_ready[number] = number in ready
        table.is_full[number] = number in full
    return table


@pytest.mark.parametrize(
    ("table", "moves"),
    [
        ({"loads": [1, 0]}, False),
        ({"loads": [5, 4]}, False),
        ({"loads": [5, 3]}, True),
        ({"loads": [105, 100]}, False),
        ({"loads": [120, 100]}, True),
        ({"loads": [5, 0], "ready": [0]}, False),
        ({"loads": [5, 0], "full": [1]}, False),
        ({"loads": [1, 5], "ready": [1]}, True),
        ({"loads": [5, 0], "ready": []}, False),
    ],
    ids=str,
)
def test_a_client_moves_only_if_another_worker_would_serve_it_better(table, moves):
    assert Balancer(table_of(**table), 0, max_sessions=2).should_move(1) == moves


def test_a_copy_of_the_table_sees_the_sessions():
    table = table_of([0, 0])
    balancer = Balancer(pickle.loads(pickle.dumps(table)), 1, max_sessions=1)
    with balancer.session():
        assert (list(table.load), list(table.is_full)) == ([0, 1], [0, 1])
    assert (list(table.load), list(table.is_full)) == ([0, 0], [0, 0])


@asynccontextmanager
async def connected_to_worker(table):
    """Yield a client's streams to worker 0, which echoes a POST's body."""

    async def echo(scope, receive, send):
        await Response(await Request(scope, receive).body())(scope, receive, send)

    stop = asyncio.Event()
    http = HttpServer(Settings(), stop, partial(BalancedConnection, balancer=Balancer(table, 0, 2)))
    serving = http.serve_app(echo)
    async with asyncio.timeout(PATIENCE):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            reader, writer = await asyncio.open_connection(*listener.getsockname())
            http.adopt(listener.accept()[0])
        yield reader, writer
        writer.close()
        stop.set()
        await serving


def test_a_busy_worker_answers_pipelined_requests_before_it_closes():
    table = table_of([9, 0])

    async def run():
        async with connected_to_worker(table) as (reader, writer):
            writer.write(REQUEST * 3)
            for _ in range(3):
                assert b"close" not in await reader.readuntil(b"\r\n\r\nhi")
            while b"connection: close" not in await exchange(reader, writer):
                pass
            assert await reader.read() == b""

    asyncio.run(run())
    assert table.load[0] == 9


def test_an_idle_connection_stops_counting():
    table = table_of([0, 0])

    async def run():
        async with connected_to_worker(table) as (reader, writer):
            assert table.load[0] == 1
            await exchange(reader, writer)
            while table.load[0]:
                await asyncio.sleep(0.02)
            assert b"close" not in await exchange(reader, writer)

    asyncio.run(run())
    assert table.load[0] == 0


async def exchange(reader, writer):
    writer.write(REQUEST)
    return await reader.readuntil(b"\r\n\r\nhi")
