"""Greedy and beam decoding with distilgpt2.

gpuidx looks up the embeddings, writes the KV cache and reorders the beams. The matrix products are
NumPy's or CuPy's, and gpuidx promises nothing about their bits.
"""

import math

import common
import gpuidx
from common import Array, Namespace

MODEL = "distilbert/distilgpt2"
PROMPT = "The first thing that a visitor to the city notices is"
HEAD_WIDTH = 64


def shapes(layers: int = 6, width: int = 768, words: int = 50257) -> dict[str, tuple[int, ...]]:
    block = {
        "ln_1": (width,),
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "ln_2": (width,),
        "mlp.c_fc": (width, 4 * width),
        "mlp.c_proj": (4 * width, width),
    }
    biased = {f"h.{i}.{name}": shape for i in range(layers) for name, shape in block.items()}
    biased["ln_f"] = (width,)
    return {
        "wte.weight": (words, width),
        "wpe.weight": (1024, width),
        **{f"{name}.weight": shape for name, shape in biased.items()},
        **{f"{name}.bias": shape[-1:] for name, shape in biased.items()},
    }


class Gpt2:
    def __init__(self, xp: Namespace, weights: dict[str, Array]) -> None:
        self.xp = xp
        self.weights = {k.removeprefix("transformer."): xp.asarray(v) for k, v in weights.items()}
        self.layers = sum(name.endswith("ln_1.bias") for name in weights)
        self.words, width = self.weights["wte.weight"].shape
        self.heads = width // HEAD_WIDTH

    def new_cache(self, beams: int, length: int) -> Array:
        return self.xp.zeros((self.layers, 2, beams, self.heads, length, HEAD_WIDTH), "float32")

    def next_log_probabilities(self, tokens: Array, start: int, cache: Array) -> Array:
        """Run `tokens` (beams, count) from position `start`, and add them to the cache."""
        xp, table = self.xp, self.weights["wte.weight"]
        positions = xp.arange(start, start + tokens.shape[1])
        x = gpuidx.gather(table, tokens) + gpuidx.gather(self.weights["wpe.weight"], positions)
        for layer in range(self.layers):
            block = f"h.{layer}"
            mixed = self._linear(f"{block}.attn.c_attn", self._norm(f"{block}.ln_1", x))
            x = x + self._linear(
                f"{block}.attn.c_proj", self._attend(mixed, positions, cache[layer])
            )
            h = self._linear(f"{block}.mlp.c_fc", self._norm(f"{block}.ln_2", x))
            h = h / 2 * (1 + xp.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3)))
            x = x + self._linear(f"{block}.mlp.c_proj", h)
        return self._log_softmax(self._norm("ln_f", x[:, -1]) @ table.T)

    def _attend(self, mixed: Array, positions: Array, cache: Array) -> Array:
        xp, (beams, count, _) = self.xp, mixed.shape
        split = mixed.reshape(beams, count, 3, self.heads, HEAD_WIDTH).transpose(2, 0, 3, 1, 4)
        # Keys and values in one call. A full cache raises, where `replace_slice` would not.
        gpuidx.scatter(cache, positions, split[1:], axis=3, out=cache)
        scores = split[0] @ cache[0].swapaxes(-1, -2) / math.sqrt(HEAD_WIDTH)
        scores = xp.where(xp.arange(cache.shape[3]) <= positions[:, None], scores, -math.inf)
        attended = xp.exp(self._log_softmax(scores)) @ cache[1]
        return attended.swapaxes(1, 2).reshape(beams, count, -1)

    def _linear(self, name: str, x: Array) -> Array:
        flat = x.reshape(-1, x.shape[-1]) @ self.weights[f"{name}.weight"]
        return flat.reshape(*x.shape[:-1], -1) + self.weights[f"{name}.bias"]

    def _norm(self, name: str, x: Array) -> Array:
        x = (x - x.mean(-1, keepdims=True)) / self.xp.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def _log_softmax(self, x: Array) -> Array:
        x = x - x.max(-1, keepdims=True)
        return x - self.xp.log(self.xp.exp(x).sum(-1, keepdims=True))


def generate(model: Gpt2, prompt: list[int], count: int, beams: int = 1) -> list[int]:
    """Give the prompt and exactly `count` more tokens. One beam is greedy decoding."""
    xp, end_of_text = model.xp, model.words - 1
    cache = model.new_cache(beams, len(prompt) + count)
    text = xp.asarray([prompt + [0] * count] * beams)
    scores = xp.asarray([0] + [-math.inf] * (beams - 1), "float32")
    start = 0
    for end in range(len(prompt), len(prompt) + count):
        totals = scores[:, None] + model.next_log_probabilities(text[:, start:end], start, cache)
        gpuidx.scatter(totals, end_of_text, -math.inf, axis=1, out=totals)
        best = xp.argsort(-totals.ravel())[:beams]
        scores, parents = gpuidx.gather(totals.ravel(), best), best // model.words
        # `out` may be the input: the result is as if it had been read first.
        gpuidx.gather(cache, parents, axis=2, out=cache)
        gpuidx.gather(text, parents, out=text)
        gpuidx.scatter(text, end, best % model.words, axis=1, out=text)
        start = end
    return text[0].tolist()


def main() -> None:
    options = common.command_line(__doc__, has_model=True)
    if options.seeded:
        weights, prompt, decode = common.seeded_weights(shapes()), [464, 717, 1517], str
    else:
        tokenizer = common.download_tokenizer(MODEL)
        weights = common.download_weights(MODEL)
        prompt, decode = tokenizer.encode(PROMPT).ids, tokenizer.decode
    model = Gpt2(options.xp, weights)
    print("greedy:", decode(generate(model, prompt, 16)))
    print("4 beams:", decode(generate(model, prompt, 16, beams=4)))


if __name__ == "__main__":
    main()
