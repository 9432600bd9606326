"""Runs all-MiniLM-L6-v2 in onnx's own evaluator, with every indexing node in gpuidx."""

import argparse

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import common
from gpuidx.onnx import reference_ops

MODEL = "Xenova/all-MiniLM-L6-v2"
TEXT = "The same bits on every device, and on every run."


def main() -> None:
    import onnxruntime
    from huggingface_hub import hf_hub_download

    argparse.ArgumentParser(description=__doc__).parse_args()
    path = hf_hub_download(MODEL, "onnx/model.onnx")
    model, tokens = onnx.load(path), np.array([common.download_tokenizer(MODEL).encode(TEXT).ids])
    inputs = {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": np.zeros_like(tokens),
    }
    evaluator = ReferenceEvaluator(model, new_ops=reference_ops)
    (ours,) = evaluator.run(None, inputs)
    (plain,) = ReferenceEvaluator(model).run(None, inputs)
    (fast,) = onnxruntime.InferenceSession(path).run(None, inputs)

    count = sum(type(node) in reference_ops for node in evaluator.rt_nodes_)
    print(f"{count} of {len(model.graph.node)} nodes ran in gpuidx")
    print(f"the same bits as the plain evaluator: {ours.tobytes() == plain.tobytes()}")
    print(f"largest difference from ONNX Runtime: {np.abs(ours - fast).max():.1e}")


if __name__ == "__main__":
    main()
