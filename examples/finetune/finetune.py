"""Fine-tunes the published MiniLM with Heddle, and hands the result to ONNX Runtime: python finetune.py FOLDER.

It needs `heddle` on the path, and the packages huggingface_hub, numpy, onnxruntime and tokenizers. The first run
downloads 90 MB. The reviews are made from templates, and those for testing are about things that training never saw.
"""

import itertools
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

BATCH, STEPS, TOKENS = 16, 120, 12
THINGS = ["room", "food", "service", "film", "book", "phone", "trip", "music", "coffee", "hotel", "lesson", "garden"]
BAD = ["bad", "awful", "poor", "dull", "terrible", "disappointing", "unpleasant", "horrible"]
GOOD = ["good", "great", "lovely", "fine", "excellent", "enjoyable", "pleasant", "wonderful"]
FORMS = {"The {} was {}.": False, "I found the {} {}.": False, "The {} was not {}.": True, "The {} was far from {}.": True}


def download(name: str) -> str:
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", name, revision="751bff37182d3f1213fa05d7196b954e230abad9")


def reviews(things: list[str]) -> tuple[Any, Any]:
    """Padded tokens, and a 1 for each review that is praise."""
    tokenizer = Tokenizer.from_file(download("tokenizer.json"))
    tokenizer.enable_padding(length=TOKENS)
    cases = list(itertools.product(FORMS, things, BAD + GOOD))
    ids = [tokenizer.encode(form.format(thing, word)).ids for form, thing, word in cases]
    return np.array(ids), np.array([(word in GOOD) != FORMS[form] for form, _, word in cases], np.int64)


def heddle(arguments: str) -> None:
    print("$ heddle", arguments, flush=True)
    subprocess.run(["heddle", *shlex.split(arguments)], check=True)


def report(when: str, logits: Any, labels: Any) -> None:
    print(f"accuracy {when}: {np.mean(logits.argmax(1) == labels):.1%}", flush=True)


def main(folder: str) -> None:
    Path(folder).mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("graph.json"), folder)
    os.chdir(folder)
    shutil.copyfile(download("onnx/model.onnx"), "minilm.onnx")
    (ids, labels), (test_ids, test_labels) = reviews(THINGS[:8]), reviews(THINGS[8:])
    batches = np.random.default_rng(0).integers(len(ids), size=(STEPS, BATCH))
    np.save("ids.npy", ids[batches])
    np.save("labels.npy", labels[batches])
    np.savez("test.npz", ids=test_ids, labels=test_labels)

    heddle("run graph.json -i test.npz -o before")
    report("before training", np.load("before/logits.npy"), test_labels)

    heddle("grad graph.json --loss loss --optimizer adam --lr 0.0002 -o train.json")
    heddle(f"run train.json --stream ids=ids.npy --stream labels=labels.npy --steps {STEPS} --save-state tuned.safetensors -o last")
    heddle("run graph.json --weights tuned.safetensors -i test.npz -o after")
    report("after training", np.load("after/logits.npy"), test_labels)

    heddle("export graph.json --weights tuned.safetensors --to logits -o tuned.onnx")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before the library loads.
    import onnxruntime

    [logits] = onnxruntime.InferenceSession("tuned.onnx").run(None, {"ids": test_ids})
    report("in ONNX Runtime", logits, test_labels)
    print(f"its logits are within {np.abs(logits - np.load('after/logits.npy')).max():.0e} of Heddle's")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
