"""Tag each character of a line of Python with the kind of its token, as `tokenize` names it.

The lines are the standard library's. The tagger trains on some modules and is scored on others.
"""

import inspect
import io
import keyword
import tokenize
from importlib import import_module

import jax
import numpy as np
from flax import linen as nn

import jaxrl
from experiments.results import network_jobs
from jaxrl import networks

TAGS = ["SPACE", "KEYWORD", "NAME", "NUMBER", "STRING", "COMMENT", "OP"]
LONGEST, ALPHABET = 64, 128


def read_lines(*modules: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Characters and tags, `[lines, LONGEST]`, and lengths, but for lines in long strings."""
    characters, tags, lengths = [], [], []
    for module in modules:
        source = inspect.getsource(import_module(module))
        tagged = np.zeros((source.count("\n") + 2, LONGEST), np.int32)
        for token in tokenize.generate_tokens(io.StringIO(source).readline):
            kind = "KEYWORD" if keyword.iskeyword(token.string) else tokenize.tok_name[token.type]
            if kind in TAGS and token.start[0] == token.end[0]:
                tagged[token.start[0] - 1, token.start[1] : token.end[1]] = TAGS.index(kind)
        for line, row in zip(source.split("\n"), tagged, strict=False):
            if row.any():
                text = line.encode("ascii", "replace")[:LONGEST]
                characters.append(list(text.ljust(LONGEST, b"\0")))
                tags.append(row)
                lengths.append(len(text))
    return np.array(characters), np.array(tags), np.array(lengths)


class CharacterTagger(nn.Module):
    """Embeds the characters for `LSTMTagger`."""

    @nn.compact
    def __call__(self, characters: jax.Array, lengths: jax.Array) -> jax.Array:
        tagger = networks.LSTMTagger(len(TAGS), sizes=(48, 48))
        return tagger(nn.Embed(ALPHABET, 16)(characters), lengths)[0]


if __name__ == "__main__":
    characters, tags, lengths = read_lines("argparse", "tarfile", "inspect", "pydoc")
    new_characters, new_tags, new_lengths = read_lines("pickle", "calendar")
    tagger = jaxrl.fit(
        CharacterTagger(),
        lambda logits, targets: networks.tagging_loss(logits, *targets),
        (characters, lengths),
        (tags, lengths),
        steps=600,
        learning_rate=1e-2,
    )
    counts = np.zeros((ALPHABET, len(TAGS)))
    np.add.at(counts, (characters, tags), 1)
    learned, commonest = (
        networks.tagging_accuracy(scores, new_tags, new_lengths)
        for scores in (tagger.predict((new_characters, new_lengths)), counts[new_characters])
    )
    network_jobs.report(
        "LSTMTagger",
        "tag the characters of Python source",
        f"{learned:.1%} of tags",
        f"{commonest:.1%}, each character's commonest tag",
    )
