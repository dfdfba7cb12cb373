"""The agent that wrote `fixtures/recording-0.1`, with version 0.1.0 (commit 8674bfa)."""

import asyncio
from contextlib import suppress


def agent(wrapper, ran, restore=None):
    def ask(messages):
        ran.append("model")
        thinking = {"type": "thinking", "thinking": "Check the order."}
        content = [thinking, {"type": "text", "text": f"Reply {len(messages)}"}]
        usage = {"input_tokens": 1000, "cache_read_input_tokens": 2000, "output_tokens": 100}
        return {
            "role": "assistant",
            "model": "claude-sonnet-4-5",
            "content": content,
            "usage": usage,
        }

    def find_order(number):
        ran.append("find_order")
        return {"number": number, "total": 12.5}

    async def measure(number):
        ran.append("measure")
        return (3, 4)

    def refund(number):
        ran.append("refund")
        raise KeyError(number)

    model, messages = wrapper.model(ask), [{"role": "user", "content": "Refund order 7."}]
    options = {"restore": restore} if restore else {}
    messages.append(model(messages))
    found = [wrapper.tool(find_order)(7), asyncio.run(wrapper.tool(measure, **options)(7))]
    messages.append(model(messages))
    with suppress(KeyError):
        wrapper.tool(refund)(7)
    return found, messages
