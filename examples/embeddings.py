"""Embeds real text with all-MiniLM-L6-v2's tables, and sums the rows back by token. It also counts
the tokens, and pools the rows of each sentence and of the whole text.

Common words collide many times, yet adding them backwards changes no bit. Every device prints the
same digests.
"""

import argparse
import hashlib

import numpy as np

import common
import gpuidx
from common import Array

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WORDS, POSITIONS = "embeddings.word_embeddings.weight", "embeddings.position_embeddings.weight"
SHAPES: dict[str, tuple[int, ...]] = {WORDS: (30522, 384), POSITIONS: (512, 384)}
FULL_STOP = 1012  # its token

# Abraham Lincoln, the Gettysburg Address (1863).
TEXT = """
Four score and seven years ago our fathers brought forth on this continent, a new nation, conceived
in Liberty, and dedicated to the proposition that all men are created equal. Now we are engaged in
a great civil war, testing whether that nation, or any nation so conceived and so dedicated, can
long endure. We are met on a great battle-field of that war. We have come to dedicate a portion of
that field, as a final resting place for those who here gave their lives that that nation might
live. It is altogether fitting and proper that we should do this. But, in a larger sense, we can
not dedicate, we can not consecrate, we can not hallow this ground. The brave men, living and dead,
who struggled here, have consecrated it, far above our poor power to add or detract. The world will
little note, nor long remember what we say here, but it can never forget what they did here.
"""


def embed_and_sum(words: Array, positions: Array, tokens: Array) -> dict[str, Array]:
    count = len(tokens)
    rows = gpuidx.gather(words, tokens)
    own_positions = gpuidx.strided_slice(positions, [0], [count])
    # CuPy's `+` would flush subnormals, and then the devices could differ.
    placed = gpuidx.scatter(rows, range(count), own_positions, reduction="add")
    # Without the [CLS] and [SEP] at the two ends.
    text_rows, text = (gpuidx.strided_slice(array, [1], [-1]) for array in (placed, tokens))
    return {
        "gather": rows,
        "add positions": placed,
        "slice": text_rows,
        "scatter-add": gpuidx.scatter(words, text, text_rows, reduction="add"),
        "scatter-add, backwards": gpuidx.scatter(
            words, text[::-1], text_rows[::-1], reduction="add"
        ),
        "scatter-add, rounding each step": gpuidx.scatter(
            words, text, text_rows, reduction="add", exact=False
        ),
    }


def count_and_pool(words: Array, tokens: Array, sentences: Array, zeros: Array) -> dict[str, Array]:
    results = {"count": gpuidx.scatter(zeros, tokens, 1, reduction="add")}
    text = tokens[1:-1]
    for part, offsets in {"each sentence": sentences, "the text": [0, len(text)]}.items():
        for reduction in "mean", "max":
            results[f"{reduction} of {part}"] = gpuidx.segment_reduce(
                words, offsets, indices=text, reduction=reduction
            )
    return results


def sentence_offsets(tokens: Array) -> Array:
    """They count from after [CLS], and each sentence ends with its full stop."""
    return np.append(0, np.flatnonzero(tokens == FULL_STOP))


def run(words: Array, positions: Array, tokens: Array, *pooling: Array) -> dict[str, Array]:
    return embed_and_sum(words, positions, tokens) | count_and_pool(words, tokens, *pooling)


def load(seeded: bool) -> tuple[Array, Array, Array]:
    if seeded:
        weights = common.seeded_weights(SHAPES)
        tokens = np.random.default_rng(0).zipf(1.3, 200) % SHAPES[WORDS][0]
        tokens[18::20] = FULL_STOP
    else:
        weights = common.download_weights(MODEL)
        tokens = np.array(common.download_tokenizer(MODEL).encode(TEXT).ids)
    return weights[WORDS], weights[POSITIONS], tokens


def show(device: str, results: dict[str, Array]) -> None:
    for name, result in results.items():
        print(f"{device:5} {hashlib.sha256(result).hexdigest()[:16]}  {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeded", action="store_true", help=common.SEEDED_HELP)
    words, positions, tokens = load(parser.parse_args().seeded)
    sentences = sentence_offsets(tokens)
    inputs = words, positions, tokens, sentences, np.zeros(len(words), np.int32)
    results = run(*inputs)
    print(
        f"{len(tokens)} tokens in {len(sentences) - 1} sentences; "
        f"the most common occurs {results['count'].max()} times"
    )
    show("cpu", results)
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError) as why:
        print(f"CUDA is unavailable: {why}")
        return
    results = run(*map(cupy.asarray, inputs))
    show("cuda", {name: cupy.asnumpy(result) for name, result in results.items()})


if __name__ == "__main__":
    main()
