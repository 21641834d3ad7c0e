"""Synthetic garbage: tokens of real vocabularies, drawn as a damaged model or a high temperature draws them."""

import re
from pathlib import Path
from random import choice, choices, randint, random, sample, shuffle
from string import ascii_lowercase, digits

import gguf
from transformers import AutoTokenizer

# Byte-level BPE writes each byte as a printable character.
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTE_OF = {chr(byte): byte for byte in PRINTABLE}
BYTE_OF |= {chr(256 + place): byte for place, byte in enumerate(sorted(set(range(256)) - set(PRINTABLE)))}
SCRIPTS = [
    ".*",
    ".*",
    ".*",
    ".*",
    ".*",
    "[ -~\n]+",
    "[ -~\n]+",
    " ?[a-zA-Z]+",
    "[ -~\n一-鿿，。]+",
    "[ -~\n一-鿿，。]+",
    "[ -~]{1,4}",
]
SCRIPTS += [
    "[ 一-鿿，。]+",
    "[ -~а-яА-Я]+",
    " ?[а-я]{1,5}",
    " ?[ء-ي]+",
    " ?[ऀ-ॿ]+",
    " ?[가-힣]+",
    "[ぁ-ヿ一-鿿]+",
    "[^ -~]{1,2}|[a-z]{3,5}",
    "[^ -~一-鿿]{1,3}",
    "[一-鿿]",
]
FUNCTION_WORDS = "the of and to a in is that it for as was with be by on not at from or an but are which has".split()
SIGNS = [*"..,,:-_#/'\"(\n", " .", " ,", " #", " -", "  ", "..", "::", ".)", " (", "1", "2", "\n\n", " =", "'s"]
OTHER_KINDS = ["lowest ids", "no words"]


def read_vocabulary(path: Path) -> list[str]:
    fields = gguf.GGUFReader(path).fields
    tokens, kinds = (fields[f"tokenizer.ggml.{name}"].contents() for name in ("tokens", "token_type"))
    tokens = [token for token, kind in zip(tokens, kinds, strict=True) if kind == gguf.TokenType.NORMAL]
    if fields["tokenizer.ggml.model"].contents() == "gpt2":
        return [bytes(BYTE_OF.get(letter, 32) for letter in token).decode(errors="replace") for token in tokens]
    return [token.replace("▁", " ") for token in tokens]


class Salads:
    def __init__(self, vocabularies: list[Path]) -> None:
        self.whole = [read_vocabulary(path) for path in vocabularies]
        by_script = (
            [token for token in all if re.fullmatch(script, token, re.S)] for all in self.whole for script in SCRIPTS
        )
        self.pools = [pool for pool in by_script if len(pool) > 1000]
        words = ([token for token in all if re.fullmatch(" ?[A-Za-z][a-z]+", token)] for all in self.whole)
        self.english = [part for pool in words for part in (pool[:1500], pool[:6000], pool[:25_000])]
        self.tokenizers = [
            AutoTokenizer.from_pretrained(name) for name in ("FacebookAI/xlm-roberta-base", "openai-community/gpt2")
        ]

    def drawn(self, count: int) -> list[str]:
        """Frequent tokens have low ids, and a power of a uniform number prefers them."""
        pool = choice(self.pools)
        # The frequent tokens of a small pool are the syllables that its language is made of.
        power = choice([1, 1, 1.5, 2, 3, 4]) if len(pool) > 10_000 else 1
        return [pool[int(random() ** power * len(pool))] for _ in range(count)]

    def pieces(self, text: str) -> list[str]:
        offsets = choice(self.tokenizers[: 1 + text.isascii()])(text, return_offsets_mapping=True)["offset_mapping"]
        ends = sorted({0, *(end for _, end in offsets)})
        return [text[start:end] for start, end in zip(ends, ends[1:], strict=False)]

    def any(self, prose: str) -> tuple[str, str]:
        """The kind of a new salad, and its text. Some kinds keep a part of `prose`."""
        kind = choice(
            ["drawn"] * 5
            + ["few tokens"] * 2
            + ["half prose"] * 3
            + ["stutter"] * 5
            + ["broken words", "scraps"] * 2
            + OTHER_KINDS
        )
        tokens = self.drawn(100)
        if kind == "few tokens":
            common = choices(
                [" the", " of", " and", " is", " a", " to", " in", ",", ".", "\n", " (", " -", ":", "的"],
                k=randint(0, 6),
            )
            few = sample(tokens, randint(5, 30)) + common
            tokens = choices(few, [random() ** 2 for _ in few], k=100)
        elif kind == "stutter":
            # A damaged model returns to what it has just said, between punctuation and the commonest words.
            fresh = [choice([token, token.lstrip()]) for token in choices(choice(self.english), k=100)]
            signs = sample(SIGNS, 4) + [" " + word for word in sample(FUNCTION_WORDS, choice([0, 3, 10]))]
            again, tokens = choice([0.15, 0.3, 0.5, 0.6]), fresh[:1]
            for token in fresh[1:]:
                start = -randint(1, min(8, len(tokens)))
                tokens += (
                    tokens[start:][: randint(1, 3)] if random() < again else [choice([token, token, choice(signs)])]
                )
        elif kind == "half prose":
            kept, share = (
                self.pieces(prose),
                choice([0.3, 0.4, 0.5, 0.6, 0.7] if prose.isascii() else [0.4, 0.5, 0.6, 0.7]),
            )
            shuffle(kept)
            tokens = [token if random() < share else piece for token, piece in zip(tokens, kept, strict=False)]
        elif kind == "broken words":
            scraps = [token for token in self.drawn(600) if len(token) <= 5]
            tokens = [
                choice([scrap, scrap, scrap, " " + scrap.strip(), choice([",", " the", "  ", " of"])])
                for scrap in scraps
            ]
        elif kind == "scraps":
            # Prose in any script, cut into pieces that are then put in another order, and apart.
            pieces = [piece for piece in self.pieces(prose) if piece[0] != " "] if random() < 0.5 else []
            scraps = [token.strip() for token in (pieces if len(pieces) > 25 else self.drawn(400)) if len(token) <= 6]
            tokens = [" " + scrap for scrap in sample(scraps, len(scraps))]
        elif kind == "no words":
            letters = ["".join(choices(ascii_lowercase, k=randint(2, 5))) for _ in range(100)]
            signs = ["".join(choices(digits * 2 + ".,-:()%/$ .,", k=randint(1, 4))) for _ in range(100)]
            tokens = [" " + word for word in choice([letters, signs, choices(FUNCTION_WORDS, k=100)])]
        elif kind == "lowest ids":
            # With NaN in the logits, a sampler keeps the first tokens of the vocabulary.
            tokens = choices([chr(code) for code in range(33, 33 + choice([20, 32, 40, 40, 64]))], k=200)
        return kind, "".join(tokens)
