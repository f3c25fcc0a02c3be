"""Fetch a SmolLM2 model from Hugging Face and write it as a quantised GGUF file.

usage: convert.py REPOSITORY QUANTISATION TARGET
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy the bfloat16 of the weights)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from tqdm import tqdm


def describe_network(writer: gguf.GGUFWriter, config: dict) -> None:
    for add, key in (
        (writer.add_vocab_size, "vocab_size"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
        (writer.add_bos_token_id, "bos_token_id"),
        (writer.add_eos_token_id, "eos_token_id"),
    ):
        add(config[key])
    writer.add_rope_dimension_count(head_size(config))


def describe_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict, template: str) -> None:
    words = {number: word for word, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(words)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([words[number] for number in range(len(words))])
    writer.add_token_types(kinds)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)


def head_size(config: dict) -> int:
    return config["hidden_size"] // config["num_attention_heads"]


def pair_rotary_rows(weight: np.ndarray, size: int) -> np.ndarray:
    """Transformers rotates row i of a head with row i + size/2; ggml rotates neighbours."""
    rows = np.arange(len(weight)).reshape(-1, 2, size // 2)
    return weight[rows.transpose(0, 2, 1).ravel()]


def add_weights(writer: gguf.GGUFWriter, path: str, config: dict, quantisation: str) -> None:
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with safe_open(path, framework="numpy") as weights:
        for key in tqdm(weights.keys(), desc="Converting", unit="tensor"):
            name = names.get_name(key, try_suffixes=(".weight",))
            weight = weights.get_tensor(key).astype(np.float32)
            if ".attn_q." in name or ".attn_k." in name:
                weight = pair_rotary_rows(weight, head_size(config))
            kind = gguf.GGMLQuantizationType["F32" if weight.ndim == 1 else quantisation]
            writer.add_tensor(name, gguf.quantize(weight, kind), raw_dtype=kind)


def convert(repository: str, quantisation: str, target: Path) -> None:
    config, tokenizer, chat = (
        json.loads(Path(hf_hub_download(repository, name)).read_bytes())
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json")
    )
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_name(repository)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantisation}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    describe_network(writer, config)
    describe_tokenizer(writer, tokenizer, chat["chat_template"])
    add_weights(writer, hf_hub_download(repository, "model.safetensors"), config, quantisation)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
