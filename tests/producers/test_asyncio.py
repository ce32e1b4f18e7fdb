import asyncio

import numpy as np
import pytest

from conjugated_client import AsyncClient, Client, Unavailable


def test_it_has_every_method_of_the_blocking_client():
    assert {name for name in dir(Client) if not name.startswith("_")} <= set(dir(AsyncClient))


def test_the_loop_goes_on_while_calls_wait_for_a_daemon_that_is_away(daemons):
    async def main():
        client = AsyncClient(daemons().endpoint, timeout=0.5, buffer=10)
        calls = [
            client.mle("x"),
            client.observe_many("x", np.ones(50)),
            client.observe("x", 1.0),
            client.flush(),
            client.create("y", "normal"),
        ]
        waiting, turns = asyncio.gather(*calls, return_exceptions=True), 0
        while not waiting.done():
            turns += await asyncio.sleep(0.01, 1)
        with pytest.raises(Unavailable):
            await client.close()
        return turns, waiting.result()

    turns, outcomes = asyncio.run(main())
    assert turns > 10
    assert isinstance(outcomes[0], Unavailable)


def test_concurrent_and_cancelled_reads_each_get_their_own_answer(daemon):
    async def main():
        async with AsyncClient(daemon.endpoint) as client:
            await client.observe_many([str(number) for number in range(50)], np.arange(50.0))
            await client.flush()
            cancelled = asyncio.ensure_future(client.sample("0", 1))
            await asyncio.sleep(0)
            cancelled.cancel()
            return await asyncio.gather(*(client.mle(str(number)) for number in range(50)))

    assert [mle["mean"] for mle in asyncio.run(main())] == list(range(50))


def test_results_keep_names_as_text_in_jupyter(client):
    client.observe_many("<b>x</b>", ["<script>", "plain"])
    shown = client.query("<b>x</b>")._repr_html_()
    assert "<td>&lt;script&gt;</td>" in shown
    assert "<b>" not in shown
