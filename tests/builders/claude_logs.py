"""Lines of a Claude Code transcript, and the same lines as stream-json."""

from itertools import count

_uuids = count()


def line(kind, second=0, session="s1", **fields):
    stamp = f"2026-06-01T12:{second // 60:02}:{second % 60:02}Z"
    envelope = {"type": kind, "uuid": f"u{next(_uuids)}", "sessionId": session, "timestamp": stamp}
    return envelope | {"parentUuid": "u"} | fields


def assistant(
    name="m1", request="r1", *blocks, model="claude-sonnet-4-5", stop="end_turn", usage=(), **fields
):
    message = {"id": name, "role": "assistant", "model": model, "stop_reason": stop}
    message |= {"content": list(blocks), "usage": {"input_tokens": 10, "output_tokens": 0}}
    message["usage"].update(usage)
    return line(
        "assistant", message=message, **({"requestId": request} if request else {}), **fields
    )


def user(content, **fields):
    return line("user", message={"role": "user", "content": content}, **fields)


def text(words):
    return {"type": "text", "text": words}


def use(call="t1", tool="Bash", **args):
    return {"type": "tool_use", "id": call, "name": tool, "input": args}


def answer(call="t1", content="ok", is_error=None, **fields):
    block = {"type": "tool_result", "tool_use_id": call, "content": content}
    return user([block if is_error is None else block | {"is_error": is_error}], **fields)


def streamed(record, parent=None):
    """Only user lines keep their time, and no line says why the response stopped."""
    kept = {key: record[key] for key in ("type", "uuid", "message")}
    if record["type"] == "user":
        kept["timestamp"] = record["timestamp"]
    else:
        kept["message"] = record["message"] | {"stop_reason": None}
    return kept | {"session_id": record["sessionId"], "parent_tool_use_id": parent}
