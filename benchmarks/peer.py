"""The floor: a bare aiohttp loop that stores nothing.  python -m benchmarks.peer URL CALLS CAP"""

import asyncio
import sys

import aiohttp

from benchmarks.referee import raise_file_limit


def prompts(count: int) -> list[str]:
    """The referee's delay depends on the prompt, so every client sends these, in this order."""
    return [f"case {number} " + "lorem ipsum " * 20 for number in range(count)]


async def floor(url: str, calls: int, cap: int) -> None:
    todo = iter(prompts(calls))

    async def lane(http: aiohttp.ClientSession) -> None:
        for text in todo:
            body = {"model": "echo", "messages": [{"role": "user", "content": text}]}
            async with http.post(f"{url}/chat/completions", json=body) as reply:
                if (await reply.json())["choices"][0]["message"]["content"] != text:
                    raise RuntimeError(f"The referee did not echo {text!r}.")

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        await asyncio.gather(*(lane(http) for _ in range(cap)))


if __name__ == "__main__":
    raise_file_limit()
    asyncio.run(floor(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
