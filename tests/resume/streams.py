"""Read streams with the official openai and anthropic SDKs, and print what they made of them.

Usage: streams.py URL FOLDER

The file FOLDER/N names the API of stream N. The lines `N has COUNT pieces` tell how far that has
come, and `N ends JSON` how it ended.
"""

import itertools
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anthropic
import openai

QUESTION = "What is the capital of France? Say more about it."
MESSAGES: Any = [{"role": "user", "content": QUESTION}]
TOKENS = 12

Facts = dict[str, Any]


class Clients:
    """Each method yields a stream's pieces of text, and leaves the rest in `facts`."""

    def __init__(self, url: str) -> None:
        self.openai = openai.OpenAI(base_url=f"{url}/v1", api_key="-", max_retries=0)
        self.anthropic = anthropic.Anthropic(base_url=url, api_key="-", max_retries=0)
        self.options: Facts = {"model": "m", "extra_body": {"temperature": 0}}

    def chunks(self, chunks: Any, facts: Facts) -> Iterator[str]:
        ids = set()
        for chunk in chunks:
            ids.add(chunk.id)
            if chunk.usage:
                facts["tokens"] = [
                    chunk.usage.prompt_tokens,
                    chunk.usage.completion_tokens,
                ]
            for choice in chunk.choices:
                facts["ending"] = choice.finish_reason
                yield choice.delta.content if hasattr(choice, "delta") else choice.text
        facts["ids"] = len(ids)

    def chat(self, facts: Facts) -> Iterator[str]:
        create: Any = self.openai.chat.completions.create
        options = {
            "stream": True,
            "stream_options": {"include_usage": True},
            **self.options,
        }
        return self.chunks(
            create(messages=MESSAGES, max_tokens=TOKENS, **options), facts
        )

    def completions(self, facts: Facts) -> Iterator[str]:
        create: Any = self.openai.completions.create
        prompt = "The days of the week are Monday, Tuesday,"
        chunks = create(prompt=prompt, max_tokens=TOKENS, stream=True, **self.options)
        return self.chunks(chunks, facts)

    def responses(self, facts: Facts) -> Iterator[str]:
        create: Any = self.openai.responses.create
        ids = set()
        for event in create(
            input=QUESTION, max_output_tokens=TOKENS, stream=True, **self.options
        ):
            ids |= {
                getattr(event, name).id
                for name in ("response", "item")
                if hasattr(event, name)
            }
            if event.type == "response.output_text.delta":
                ids.add(event.item_id)
                yield event.delta
        usage = event.response.usage
        facts.update(tokens=[usage.input_tokens, usage.output_tokens], ids=len(ids))
        facts.update(whole=event.response.output_text)

    def messages(self, facts: Facts) -> Iterator[str]:
        begin = self.anthropic.messages.stream
        with begin(messages=MESSAGES, max_tokens=TOKENS, **self.options) as stream:
            yield from stream.text_stream
            message = stream.get_final_message()
        prompt = message.usage.input_tokens + (
            message.usage.cache_read_input_tokens or 0
        )
        facts.update(
            tokens=[prompt, message.usage.output_tokens], ending=message.stop_reason
        )
        facts.update(whole=[getattr(block, "text", None) for block in message.content])


def main() -> None:
    clients = Clients(sys.argv[1])
    for number in itertools.count():
        order = Path(sys.argv[2], str(number))
        while not (order.exists() and order.read_text()):
            time.sleep(0.02)
        facts: Facts = {"pieces": []}
        try:
            for piece in filter(None, getattr(clients, order.read_text())(facts)):
                facts["pieces"].append(piece)
                print(f"{number} has {len(facts['pieces'])} pieces", flush=True)
        except Exception as error:  # noqa: BLE001 (the SDKs pass their HTTP clients' errors on)
            facts["error"] = repr(error)
        print(f"{number} ends {json.dumps(facts)}", flush=True)


if __name__ == "__main__":
    main()
