"""Use the official openai and anthropic SDKs against a head and print what they saw.

Usage: sdks.py URL KEY MODEL SCENARIO...
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import anthropic
import openai

QUESTION = "What is the capital of France?"
START = "The capital of France is"
MESSAGES: Any = [{"role": "user", "content": QUESTION}]

# An answer's text, and the request ID that the SDK found.
Answer = tuple[str | None, str | None]


class Clients:
    """Both SDKs with their default retries, and a call of each API."""

    def __init__(self, url: str, key: str, model: str) -> None:
        self.openai = openai.OpenAI(base_url=f"{url}/v1", api_key=key)
        self.anthropic = anthropic.Anthropic(base_url=url, api_key=key)
        self.model = model

    def chat(self, model: str, stream: bool) -> Answer:
        create = self.openai.chat.completions.create
        options: dict[str, Any] = {"max_tokens": 10, "temperature": 0}
        if not stream:
            reply = create(model=model, messages=MESSAGES, **options)
            return reply.choices[0].message.content, reply._request_id
        chunks = create(model=model, messages=MESSAGES, stream=True, **options)
        pieces = [it.delta.content or "" for chunk in chunks for it in chunk.choices]
        return "".join(pieces), chunks.response.headers["x-request-id"]

    def completions(self, model: str, stream: bool) -> Answer:
        create = self.openai.completions.create
        options: dict[str, Any] = {"max_tokens": 10, "temperature": 0}
        if not stream:
            reply = create(model=model, prompt=START, **options)
            return reply.choices[0].text, reply._request_id
        chunks = create(model=model, prompt=START, stream=True, **options)
        pieces = [it.text for chunk in chunks for it in chunk.choices]
        return "".join(pieces), chunks.response.headers["x-request-id"]

    def responses(self, model: str, stream: bool) -> Answer:
        create = self.openai.responses.create
        options: dict[str, Any] = {"max_output_tokens": 10, "temperature": 0}
        if not stream:
            reply = create(model=model, input=QUESTION, **options)
            return reply.output_text, reply._request_id
        events = create(model=model, input=QUESTION, stream=True, **options)
        pieces = [it.delta for it in events if it.type == "response.output_text.delta"]
        return "".join(pieces), events.response.headers["x-request-id"]

    def messages(self, model: str, stream: bool) -> Answer:
        api = self.anthropic.messages
        options: dict[str, Any] = {"max_tokens": 10, "extra_body": {"temperature": 0}}
        if not stream:
            reply = api.create(model=model, messages=MESSAGES, **options)
            texts = [block.text for block in reply.content if block.type == "text"]
            return "".join(texts), reply._request_id
        with api.stream(model=model, messages=MESSAGES, **options) as events:
            return events.get_final_text(), events.request_id

    def each_api(self, model: str, stream: bool) -> dict[str, Any]:
        apis = [self.chat, self.completions, self.responses, self.messages]
        return {api.__name__: outcome(api, model, stream) for api in apis}


def outcome(api: Callable[[str, bool], Answer], model: str, stream: bool) -> Any:
    try:
        text, request_id = api(model, stream)
    except (openai.APIError, anthropic.APIError) as error:
        request_id = getattr(error, "request_id", None)
        return {"raised": type(error).__name__, "shown": str(error), "id": request_id}
    return {"text": text, "id": request_id}


def models(clients: Clients) -> dict[str, Any]:
    """Each SDK's list, with the contexts. Anthropic's is read one page at a time."""
    openais = [clients.openai.models.retrieve(clients.model)]
    openais += clients.openai.models.list()
    anthropics = [clients.anthropic.models.retrieve(clients.model)]
    anthropics += clients.anthropic.models.list(limit=1)
    for model in anthropics:
        anthropic.types.ModelInfo.model_validate(model.to_dict())
    return {
        "openai": [[it.id, getattr(it, "max_model_len", None)] for it in openais],
        "anthropic": [[it.id, it.max_input_tokens] for it in anthropics],
    }


def embeddings(clients: Clients) -> list[int]:
    reply = clients.openai.embeddings.create(model="embedder", input=["one", "two"])
    return [len(item.embedding) for item in reply.data]


def follow(clients: Clients) -> str:
    """Print each piece of one stream as it comes, and say how the stream ended."""
    create = clients.openai.chat.completions.create
    chunks = create(model=clients.model, messages=MESSAGES, stream=True)
    try:
        for chunk in chunks:
            print("piece:", chunk.choices[0].delta.content, flush=True)
    except openai.APIConnectionError:
        return "cut"
    return "whole"


SCENARIOS: dict[str, Callable[[Clients], Any]] = {
    "plain": lambda clients: clients.each_api(clients.model, stream=False),
    "streamed": lambda clients: clients.each_api(clients.model, stream=True),
    "mistyped": lambda clients: clients.each_api("typo", stream=False),
    "models": models,
    "embeddings": embeddings,
    "follow": follow,
}


def main() -> None:
    url, key, model, *names = sys.argv[1:]
    clients = Clients(url, key, model)
    for name in names:
        print(f"{name}:", json.dumps(SCENARIOS[name](clients)), flush=True)


if __name__ == "__main__":
    main()
