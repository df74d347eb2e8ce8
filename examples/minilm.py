"""Sentence embeddings from all-MiniLM-L6-v2 in FP16, beside onnxruntime's.

    pip install huggingface_hub "tokenizers>=1"
    python examples/minilm.py ["A sentence." ...]

It downloads the model (90 MB; by the Sentence Transformers project, converted to ONNX by
Xenova) from Hugging Face. The host looks up the tokens' embeddings, and the NPU does the rest.
"""

import sys

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

import npuc

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TOKENS = 64
MIN_SIMILARITY = 0.999
SENTENCES = [
    "A cat sits on the windowsill and watches the rain.",
    "The compiler tiles each layer so that it fits in SRAM.",
]


def tokenize(tokenizer: Tokenizer, sentence: str) -> dict[str, np.ndarray]:
    fitted = {"padding": Padding(length=TOKENS), "truncation": Truncation(TOKENS)}
    encoded = tokenizer.compile().encode(sentence, **fitted)
    rows = {
        "input_ids": encoded.ids,
        "attention_mask": encoded.attention_mask,
        "token_type_ids": encoded.type_ids,
    }
    return {name: np.array([row], np.int64) for name, row in rows.items()}


def cosine(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def main(sentences: list[str]) -> int:
    path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))

    # The three inputs share their symbolic sizes, so one shape settles them all.
    loadable = npuc.compile_model(path, precision="fp16", input_shapes={"input_ids": (1, TOKENS)})
    session, reference = npuc.Session(loadable), onnxruntime.InferenceSession(path)
    report = session.report()
    print(f"{report['cycles']:,} simulated cycles, {report['macs']:,} MACs on the NPU")
    print("On the host:", ", ".join(node["op_type"] for node in report["host_ops"]))

    worst = 1.0
    for sentence in sentences:
        feeds = tokenize(tokenizer, sentence)
        actual, expected = (runner.run(None, feeds)[0][0] for runner in (session, reference))
        similarity = cosine(actual, expected).min()
        print(f"cosine similarity of the worst token {similarity:.6f}: {sentence}")
        worst = np.minimum(worst, similarity)
    return 0 if worst >= MIN_SIMILARITY else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or SENTENCES))
