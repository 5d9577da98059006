from evalray.reports.html.turns import read_turns


def session(*spans):
    timed = []
    for start, end, span in spans:
        info = {"session_id": "s", "start_time": start, "end_time": end}
        timed.append({"span_info": info, **span})
    return {"session_id": "s", "traces": [{"trace_id": "t", "session_id": "s", "spans": timed}]}


def test_chat_messages_show_their_tool_calls_and_no_image_data():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "Add"}, image]},
        {"role": "assistant", "content": "", "tool_calls": [{"name": "add", "arguments": {"a": 1}}]},
    ]
    assert read_turns(messages) == [("user", "Add"), ("user", "[image]"), ("tool call", 'add({"a":1})')]


def test_a_session_gives_each_turn_once_though_every_call_repeats_it():
    said = [{"role": ("user", "assistant")[n % 2], "content": [{"text": f"{n}"}]} for n in range(4)]
    turns = read_turns(session((1, 2, {"messages": said[:2]}), (3, 4, {"messages": said})))
    assert [turn.text for turn in turns] == ["0", "1", "2", "3"]


def test_without_calls_to_a_model_an_agent_and_its_tools_are_put_in_order():
    agent = {"user_prompt": "Time?", "agent_response": "Noon.", "available_tools": []}
    tool = {"tool_call": {"name": "clock", "arguments": {}}, "tool_result": {"content": "12:00"}}
    turns = read_turns(session((1, 4, agent), (2, 3, tool)))
    assert [turn.text for turn in turns] == ["Time?", "clock({})", "12:00", "Noon."]
