import asyncio

from gradpipe_service.settings import Settings
from gradpipe_service.workers.line import Line


def test_spaces_take_turns_however_long_their_queues():
    async def play():
        line, served = Line(Settings(), size=1, has_spare=False), []

        async def call(space):
            await line.enter(space)
            served.append(space)
            await asyncio.sleep(0)
            line.leave(space)

        calls = [asyncio.create_task(call(space)) for space in "aaaaabbc"]
        await asyncio.sleep(0)
        calls[5].cancel()
        await asyncio.wait(calls)
        return "".join(served), line.taken

    assert asyncio.run(play()) == ("aabcaaa", 0)
