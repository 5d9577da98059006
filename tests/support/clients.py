"""Users' tasks that call an endpoint through clients of their own, with no limit."""

import json
import os
import urllib.request

import aiohttp


def _request(case):
    body = {"model": "own", "messages": [{"role": "user", "content": case.input}]}
    return f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body


def blocking(case):
    url, body = _request(case)
    with urllib.request.urlopen(url, json.dumps(body).encode()) as response:
        return json.load(response)["choices"][0]["message"]["content"]


class Pooled:
    def __init__(self):
        self.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

    async def __call__(self, case):
        url, body = _request(case)
        async with self.session.post(url, json=body) as response:
            return (await response.json())["choices"][0]["message"]["content"]
