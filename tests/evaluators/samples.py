"""Traces, images and a scripted judge that the evaluators' tests share."""

import json
from datetime import UTC, datetime, timedelta

from evalray.core.trajectory import Session

PNG = b"\x89PNG\r\n\x1a\n" + bytes(8)
CATALOGUE = (
    "<available_skills><skill><name>fares</name></skill><skill><name>visas</name></skill></available_skills>"
)


def _info(id, parent, start, end):
    at = [datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=each) for each in (start, end)]
    return {
        "session_id": "s",
        "span_id": id,
        "parent_span_id": parent,
        "start_time": at[0],
        "end_time": at[1],
    }


def agent(prompt, response, id="a", parent=None, start=0):
    return {
        "span_type": "invoke_agent",
        "span_info": _info(id, parent, start, 99),
        "user_prompt": prompt,
        "agent_response": response,
        "available_tools": [{"name": "search", "description": f"Timetables for {id}"}],
        "system_prompt": f"Be brief. {CATALOGUE}",
    }


def call(name, arguments, result, start=1, error=None, parent="a", end=None):
    return {
        "span_type": "execute_tool",
        "span_info": _info(f"{name}{start}", parent, start, end or start + 0.5),
        "tool_call": {"name": name, "arguments": arguments},
        "tool_result": {"content": result, "error": error},
    }


def session(*traces):
    listed = [{"trace_id": str(n), "session_id": "s", "spans": spans} for n, spans in enumerate(traces)]
    return Session.model_validate({"session_id": "s", "traces": listed})


def text_sent(request):
    content = request["messages"][1]["content"]
    return content if isinstance(content, str) else content[-1]["text"]


def approving(request):
    """A readable verdict, whatever the scale."""
    fields = request["response_format"]["json_schema"]["schema"]["properties"]
    verdict = (
        {"verdict": fields["verdict"]["enum"][0]} if "verdict" in fields else {"score": 1, "passed": True}
    )
    return json.dumps({"reasoning": "Fine.", **verdict})
