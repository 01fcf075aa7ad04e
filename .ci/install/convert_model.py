"""Turn a SmolLM2 checkpoint on Hugging Face into a GGUF file for llama.cpp.

llama.cpp's own converter needs torch, which takes longer to install than the
tests take to run.
"""

import argparse
import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

Weights = NDArray[np.float32]
QUANTISATION = gguf.GGMLQuantizationType.Q8_0


def download_json(repo: str, name: str) -> Any:
    return json.loads(Path(hf_hub_download(repo, name)).read_bytes())


def read_safetensors(path: Path) -> Iterator[tuple[str, Weights]]:
    with path.open("rb") as file:
        (index_size,) = struct.unpack("<Q", file.read(8))
        index = json.loads(file.read(index_size))
        data_start = file.tell()
        for name, entry in index.items():
            if name == "__metadata__":
                continue
            if entry["dtype"] != "BF16":
                raise SystemExit(f"{name} is {entry['dtype']}; only BF16 is read")
            begin, end = entry["data_offsets"]
            file.seek(data_start + begin)
            # A bfloat16 is the upper half of a float32.
            halves = np.zeros(((end - begin) // 2, 2), dtype="<u2")
            halves[:, 1] = np.frombuffer(file.read(end - begin), dtype="<u2")
            yield name, halves.view("<f4").reshape(entry["shape"])


def interleave_rotary_rows(weights: Weights, head_size: int) -> Weights:
    """Hugging Face rotates row i of a head with row i + half; llama.cpp, with i + 1."""
    half = head_size // 2
    order = [
        head + row + offset
        for head in range(0, len(weights), head_size)
        for row in range(half)
        for offset in (0, half)
    ]
    return weights[order]


def add_architecture(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, repo: str) -> None:
    tokenizer = download_json(repo, "tokenizer.json")
    settings = download_json(repo, "tokenizer_config.json")
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    kinds = [gguf.TokenType.NORMAL] * len(ids)
    for token in tokenizer["added_tokens"]:
        kinds[token["id"]] = gguf.TokenType.CONTROL

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.__getitem__))
    writer.add_token_types(kinds)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(ids[settings["bos_token"]])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])


def add_weights(writer: gguf.GGUFWriter, repo: str, config: dict[str, Any]) -> None:
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    checkpoint = Path(hf_hub_download(repo, "model.safetensors"))
    for source_name, weights in read_safetensors(checkpoint):
        name = names[source_name.removesuffix(".weight")] + ".weight"
        if name.endswith((".attn_q.weight", ".attn_k.weight")):
            weights = interleave_rotary_rows(weights, head_size)
        if weights.ndim == 1:
            writer.add_tensor(name, weights)
        else:
            packed = gguf.quantize(weights, QUANTISATION)
            writer.add_tensor(name, packed, raw_dtype=QUANTISATION)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repo", help="the model's name on Hugging Face")
    parser.add_argument("output", type=Path, help="the GGUF file to write")
    args = parser.parse_args()

    config = download_json(args.repo, "config.json")
    writer = gguf.GGUFWriter(args.output, "llama")
    add_architecture(writer, config)
    add_tokenizer(writer, args.repo)
    add_weights(writer, args.repo, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
