"""Sends pages through an official client, and prints each reply or status as JSON.

Usage: guard_clients.py ollama|openai|responses|anthropic|choices ADDRESS MODEL PROMPT PAGE...
Every other page is streamed.
"""

import base64
import json
import os
import sys
import urllib.request
from pathlib import Path

sys.path.insert(0, os.environ["VDIAG_TEST_CLIENTS"])
os.environ["no_proxy"] = "*"

import anthropic
import ollama
import openai
from prometheus_client.parser import text_string_to_metric_families

TOKENS = 16


def with_ollama(address: str, model: str, prompt: str, page: str, stream: bool) -> str:
    client = ollama.Client(host=address)
    assert any(entry.model.startswith(model) for entry in client.list().models)
    messages = [{"role": "user", "content": prompt, "images": [page]}]
    reply = client.chat(model, messages, stream=stream, options={"num_predict": TOKENS, "temperature": 0})
    return "".join(part.message.content for part in (reply if stream else [reply]))


def with_openai(address: str, model: str, prompt: str, page: str, stream: bool) -> str:
    client = openai.OpenAI(base_url=f"http://{address}/v1", api_key="none")
    assert client.models.list().data
    url = "data:image/png;base64," + base64.b64encode(Path(page).read_bytes()).decode()
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": prompt}]
    messages = [{"role": "user", "content": content}]
    reply = client.chat.completions.create(
        model=model, messages=messages, stream=stream, max_tokens=TOKENS, temperature=0
    )
    if stream:
        return "".join(choice.delta.content or "" for part in reply for choice in part.choices)
    return reply.choices[0].message.content


def with_responses(address: str, model: str, prompt: str, page: str, stream: bool) -> str:
    client = openai.OpenAI(base_url=f"http://{address}/v1", api_key="none")
    url = "data:image/png;base64," + base64.b64encode(Path(page).read_bytes()).decode()
    content = [{"type": "input_image", "image_url": url}, {"type": "input_text", "text": prompt}]
    reply = client.responses.create(
        model=model,
        input=[{"role": "user", "content": content}],
        stream=stream,
        max_output_tokens=TOKENS,
        temperature=0,
    )
    if stream:
        return "".join(event.delta for event in reply if event.type == "response.output_text.delta")
    return reply.output_text


def with_anthropic(address: str, model: str, prompt: str, page: str, stream: bool) -> str:
    client = anthropic.Anthropic(base_url=f"http://{address}", api_key="none")
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(Path(page).read_bytes()).decode()}
    messages = [{"role": "user", "content": [{"type": "image", "source": source}, {"type": "text", "text": prompt}]}]
    request = {"model": model, "messages": messages, "max_tokens": TOKENS, "extra_body": {"temperature": 0}}
    if stream:
        with client.messages.stream(**request) as events:
            return "".join(events.text_stream)
    return client.messages.create(**request).content[0].text


def with_two_choices(address: str, model: str, prompt: str, _page: str, _stream: bool) -> list[str]:
    """Each choice's finish reason."""
    client = openai.OpenAI(base_url=f"http://{address}/v1", api_key="none")
    messages = [{"role": "user", "content": prompt}]
    reply = client.chat.completions.create(model=model, messages=messages, stream=True, n=2, max_tokens=60, seed=1)
    return [choice.finish_reason for part in reply for choice in part.choices if choice.finish_reason]


CLIENTS = {
    "ollama": with_ollama,
    "openai": with_openai,
    "responses": with_responses,
    "anthropic": with_anthropic,
    "choices": with_two_choices,
}


def main(client: str, address: str, model: str, prompt: str, *pages: str) -> None:
    ask, replies = CLIENTS[client], []
    for index, page in enumerate(pages):
        try:
            replies.append(ask(address, model, prompt, page, index % 2 == 0))
        except (ollama.ResponseError, openai.APIError, anthropic.APIError) as error:
            # An error event has no status of its own.
            replies.append(error.status_code if getattr(error, "status_code", -1) > 0 else {"raised": str(error)})
    metrics = urllib.request.urlopen(f"http://{address}/vdiag/metrics").read().decode()
    samples = [sample for family in text_string_to_metric_families(metrics) for sample in family.samples]
    counts = {sample.labels["handling"]: int(sample.value) for sample in samples if sample.labels and sample.value}
    print(json.dumps({"replies": replies, "counts": counts}))


main(*sys.argv[1:])
