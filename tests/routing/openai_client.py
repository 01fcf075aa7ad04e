"""Use the official OpenAI client against BASE_URL and print what it saw as JSON.

Usage: openai_client.py BASE_URL converse|follow
"""

import json
import sys
from collections import defaultdict
from typing import Any

import openai
from openai.types.chat import ChatCompletionMessageParam

QUESTION: list[ChatCompletionMessageParam] = [
    {"role": "user", "content": "What is the capital of France?"}
]


def converse(client: openai.OpenAI) -> dict[str, Any]:
    """List the models, then ask for two plain and two streamed answers."""
    models = [model.id for model in client.models.list()]
    create = client.chat.completions.with_raw_response.create
    options: dict[str, Any] = {"messages": QUESTION, "max_tokens": 10, "temperature": 0}
    answers: dict[str, dict[str, Any]] = defaultdict(dict)
    for _ in range(2):
        plain = create(model=models[0], **options)
        text = plain.parse().choices[0].message.content
        answers[plain.headers["x-computing-node"]]["plain"] = text
    for _ in range(2):
        stream = client.chat.completions.create(model=models[0], stream=True, **options)
        pieces = [chunk.choices[0].delta.content or "" for chunk in stream]
        answers[stream.response.headers["x-computing-node"]].update(
            streamed="".join(pieces), pieces=len(pieces)
        )
    status = 200
    try:
        create(model="unknown", **options)
    except openai.APIStatusError as error:
        status = error.status_code
    return {"models": models, "answers": answers, "unknown_model_status": status}


def follow(client: openai.OpenAI) -> dict[str, Any]:
    """Read one stream from the model `m`, reporting each piece as it comes."""
    pieces = []
    stream = client.chat.completions.create(model="m", messages=QUESTION, stream=True)
    try:
        for chunk in stream:
            pieces.append(chunk.choices[0].delta.content)
            print("piece:", pieces[-1], flush=True)
    except openai.APIConnectionError as error:
        return {"pieces": pieces, "error": repr(error)}
    return {"pieces": pieces, "error": None}


def main() -> None:
    base_url, name = sys.argv[1:]
    client = openai.OpenAI(base_url=base_url, api_key="unused", max_retries=0)
    scenario = {"converse": converse, "follow": follow}[name]
    print("result:", json.dumps(scenario(client)))


if __name__ == "__main__":
    main()
