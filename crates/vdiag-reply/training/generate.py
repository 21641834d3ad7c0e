#!/usr/bin/env python3
"""Write replies of a small real model as JSON Lines: healthy ones, and those it gives when it is damaged or misused.

Usage: generate.py MODEL OUT.jsonl BATCHES [SEED]. It needs torch and transformers.

A line says how the reply was made, and its `surprise`: the mean negative log-probability of its tokens under the
undamaged model. material.py makes labels of those.
"""

import copy
import json
import random
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM, AutoTokenizer

SUBJECTS = (
    "a harbour at dusk; a supermarket receipt; a train timetable; two dogs in the snow; a bar chart of sales; a menu; "
    "a circuit board; a wedding photo; a street sign in Tokyo; a medical form; a football match; a map of Wales; "
    "a login screen; a bowl of ramen; a contract; a lab report; a museum label; a weather forecast; a bank statement"
).split("; ")
TASKS = (
    "Describe a photo of {}.; List ten keywords for {}.; Write a Markdown table about {}.; "
    "Give JSON that describes {}.; "
    "What text might be on {}?; Write a title and a caption for {}.; Write Python code that reads {}.; "
    "Décris {} en français.; Give numbered steps to draw {}.; Write HTML for a page about {}.; In one word, what is {}?"
).split("; ")
WRONG_TEMPLATES = ["[INST] <<SYS>>\n{} [/INST]", "<|user|>\n<image>\n{}<|end|><|assistant|>", "USER: <image>{}\nA:"]


def matrices(model: Any, count: int) -> list[torch.Tensor]:
    all_of_them = [weight for name, weight in model.named_parameters() if weight.ndim == 2 and "embed" not in name]
    return random.sample(all_of_them, min(count, len(all_of_them)))


def shuffle_rows(model: Any) -> None:
    for weight in matrices(model, random.choice([2, 4, 8, 16, 64])):
        weight[:] = weight[torch.randperm(len(weight))]


def add_noise(model: Any) -> None:
    strength = random.uniform(0.2, 0.8)
    for weight in matrices(model, 1000):
        weight += strength * weight.std() * torch.randn_like(weight)


def quantise(model: Any) -> None:
    levels = random.choice([1, 2, 3, 4])
    for weight in matrices(model, 1000):
        step = weight.abs().amax(1, keepdim=True) / levels
        weight[:] = (weight / step).round() * step


def rescale(model: Any) -> None:
    for weight in matrices(model, random.choice([4, 12, 40])):
        weight *= random.choice([0, -1, 4, 16])


def shift_norms(model: Any) -> None:
    """As a converter does that adds 1 to the norms of a model which does not expect it."""
    for name, weight in model.named_parameters():
        if weight.ndim == 1 and name.endswith("weight") and random.random() < 0.3:
            weight += 1


DAMAGES: list[Callable[[Any], None]] = [shuffle_rows, shuffle_rows, add_noise, quantise, rescale, shift_norms]


def surprises(model: Any, tokens: torch.Tensor, prompt_mask: torch.Tensor) -> torch.Tensor:
    """The negative log-probability of each token that follows the prompts."""
    replies = tokens[:, prompt_mask.shape[1] :]
    mask = torch.cat([prompt_mask, torch.ones_like(replies)], 1)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    logits = model(tokens, attention_mask=mask, position_ids=positions, logits_to_keep=replies.shape[1] + 1).logits
    losses = map(lambda row, reply: cross_entropy(row[:-1].float(), reply, reduction="none"), logits, replies)
    return torch.stack(list(losses))


def batch(sound: Any, tokenizer: Any) -> list[dict[str, Any]]:
    model, made_by, temperature = sound, "sound", random.choice([0, 0.3, 0.7, 0.7])
    prompts = [random.choice(TASKS).format(random.choice(SUBJECTS)) for _ in range(24)]
    case = random.random()
    if case < 0.6:
        damage = random.choice(DAMAGES)
        model, made_by = copy.deepcopy(sound), damage.__name__
        damage(model)
    elif case < 0.72:
        made_by, temperature = "temperature", random.choice([1.5, 1.8, 2.5, 5.0])
    if case > 0.93 or not tokenizer.chat_template:
        made_by = "template" if case > 0.93 else made_by
        prompts = [random.choice(WRONG_TEMPLATES if case > 0.93 else ["{}\n"]).format(text) for text in prompts]
    else:
        chats = [[{"role": "system", "content": "Be helpful."}, {"role": "user", "content": text}] for text in prompts]
        prompts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)

    limit = random.choice([40, 40, 80] if model is not sound else [40, 80, 120])
    inputs = tokenizer(prompts, return_tensors="pt", padding=True, padding_side="left")
    sampling = {"do_sample": True, "temperature": temperature, "top_k": random.choice([0, 40])} if temperature else {}
    made = model.generate(**inputs, max_new_tokens=limit, pad_token_id=tokenizer.eos_token_id, **sampling)
    lines = []
    replies = made[:, inputs.input_ids.shape[1] :]
    for reply, surprise in zip(replies, surprises(sound, made, inputs.attention_mask), strict=True):
        end = [*reply.tolist(), tokenizer.eos_token_id].index(tokenizer.eos_token_id)
        if end > 0:
            line = {"text": tokenizer.decode(reply[:end]), "finish_reason": "stop" if end < len(reply) else "length"}
            line |= {"made_by": made_by, "temperature": temperature, "tokens": reply[:end].tolist()}
            lines.append(line | {"surprise": float(surprise[:end].mean())})
    return lines


if __name__ == "__main__":
    name, out, batches = sys.argv[1:4]
    seed = int(sys.argv[4]) if len(sys.argv) > 4 else 0
    random.seed(seed)
    torch.manual_seed(seed)
    torch.set_grad_enabled(False)
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.eos_token
    sound = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    with open(out, "w") as file:
        for _ in range(int(batches)):
            file.writelines(json.dumps(line) + "\n" for line in batch(sound, tokenizer))
            file.flush()
