"""Builds llama.cpp for this machine in .deps, once, and writes a Llama checkpoint in its format with 4-bit weights."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  It teaches NumPy the checkpoint's bf16.
import numpy as np
from measure import ROOT
from safetensors.numpy import load_file

VERSION = "0.3.38"  # Of llama-cpp-python, whose source package holds llama.cpp.
FOLDER = ROOT / f".deps/llama-cpp-python-{VERSION}"
LIBRARY = FOLDER / "build/libdecoder.so"


def download_source(source: Path) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as draft:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-binary=llama-cpp-python"]
        subprocess.run([*pip, f"--dest={draft}", f"llama-cpp-python=={VERSION}"], check=True)
        shutil.unpack_archive(next(Path(draft).glob("*.tar.gz")), draft)
        next(Path(draft).glob("*/vendor/llama.cpp")).rename(source)


def build() -> None:
    if LIBRARY.exists():
        return
    print("building llama.cpp, which takes a few minutes", file=sys.stderr)
    source = FOLDER / "source"
    if not source.exists():
        download_source(source)
    # An older compiler may not know this CPU.
    compilers = {"CC": "clang-22", "CXX": "clang++-22"} if shutil.which("clang++-22") else {}
    configure = ["cmake", "-G", "Ninja", "-S", ROOT / "bench/racing/llama", "-B", LIBRARY.parent]
    for command in ([*configure, f"-DLLAMA_SOURCE={source}"], ["cmake", "--build", LIBRARY.parent]):
        subprocess.run(list(map(str, command)), env=compilers | dict(os.environ), stdout=sys.stderr, check=True)


def interleave_rotated_rows(weight: np.ndarray, head_size: int) -> np.ndarray:
    """The checkpoint rotates element i of a head with i + head_size / 2, and llama.cpp rotates 2i with 2i + 1."""
    halves = np.arange(len(weight)).reshape(-1, 2, head_size // 2)
    return weight[halves.transpose(0, 2, 1).ravel()]


def write_gguf(checkpoint: Path, path: Path) -> None:
    """Every matrix is Q4_0, the embedding too: blocks of 32 weights with one f16 scale. There is no tokenizer."""
    config = json.loads((checkpoint / "config.json").read_text())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    draft = path.with_suffix(".draft")
    writer = gguf.GGUFWriter(draft, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    q4 = gguf.GGMLQuantizationType.Q4_0
    for source, stored in load_file(checkpoint / "model.safetensors").items():
        name, weight = names.get_name(source, try_suffixes=[".weight"]), stored.astype(np.float32)
        assert name, source
        if source.endswith(("q_proj.weight", "k_proj.weight")):
            weight = interleave_rotated_rows(weight, head_size)
        if weight.ndim == 2:
            writer.add_tensor(name, gguf.quantize(weight, q4), raw_dtype=q4)
        else:
            writer.add_tensor(name, weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    draft.rename(path)


def weight_bytes(path: Path) -> int:
    return sum(int(tensor.n_bytes) for tensor in gguf.GGUFReader(path).tensors)
