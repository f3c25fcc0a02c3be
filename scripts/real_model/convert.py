"""Fetch a SmolLM2, SmolLM3 or SmolVLM model from Hugging Face and write it as a quantised GGUF file.

usage: convert.py REPOSITORY QUANTISATION TARGET

The QUANTISATION "projector" writes a vision model's other file: the part that reads images.
"template" writes SmolLM3's chat template, changed to show past tool calls.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy the bfloat16 of the weights)
import numpy as np
from huggingface_hub import snapshot_download
from safetensors import safe_open
from tqdm import tqdm

VISION_PARTS = ("model.vision_model.", "model.connector.")

# Where SmolLM3's template ends an assistant's message, and what is put there to write out its calls.
END_OF_MESSAGE = r"""{{- content.lstrip("\n") + "<|im_end|>\n" -}}"""
END_WITH_CALLS = r"""
{%- if message.reasoning_content -%}
    {{- "<think>\n" + message.reasoning_content + "\n</think>\n" -}}
{%- endif -%}
{{- content.lstrip("\n") -}}
{%- for call in message.tool_calls or [] -%}
    {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' -}}
    {{- (call.function.arguments | tojson) + "}\n</tool_call>" -}}
{%- endfor -%}
{{- "<|im_end|>\n" -}}
"""


def read(folder: Path, name: str) -> dict:
    return json.loads((folder / name).read_bytes())


def tensors(folder: Path, vision: bool) -> Iterator[tuple[str, np.ndarray]]:
    """The weights of the part that reads images, or else those of the language model."""
    for path in sorted(folder.glob("*.safetensors")):
        with safe_open(path, framework="numpy") as weights:
            for key in tqdm(weights.keys(), desc=f"Converting {path.name}", unit="tensor"):
                if key.startswith(VISION_PARTS) == vision:
                    yield key.replace(".text_model.", "."), weights.get_tensor(key).astype(np.float32)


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
    ):
        add(config[key])
    writer.add_rope_dimension_count(head_size(config))


def describe_tokenizer(writer: gguf.GGUFWriter, folder: Path, splitter: str) -> None:
    tokenizer, settings = read(folder, "tokenizer.json"), read(folder, "tokenizer_config.json")
    words = {number: word for word, number in tokenizer["model"]["vocab"].items()}
    kinds = dict.fromkeys(words, gguf.TokenType.NORMAL)
    for added in tokenizer["added_tokens"]:
        words[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    in_order = [words[number] for number in range(len(words))]
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(in_order)
    writer.add_token_types([kinds[number] for number in range(len(words))])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_eos_token_id(in_order.index(settings["eos_token"]))
    writer.add_add_bos_token(False)
    writer.add_chat_template(
        settings.get("chat_template") or (folder / "chat_template.jinja").read_text("utf-8")
    )


def head_size(config: dict) -> int:
    return config["hidden_size"] // config["num_attention_heads"]


def pair_rotary_rows(weight: np.ndarray, size: int) -> np.ndarray:
    """Transformers rotates row i of a head with row i + size/2; ggml rotates neighbours."""
    rows = np.arange(len(weight)).reshape(-1, 2, size // 2)
    return weight[rows.transpose(0, 2, 1).ravel()]


def language_model(folder: Path, quantisation: str, target: Path) -> gguf.GGUFWriter:
    config = read(folder, "config.json")
    config = config.get("text_config", config)
    is_third = config["model_type"] == "smollm3"
    writer = gguf.GGUFWriter(target, "smollm3" if is_third else "llama")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantisation}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    describe_network(writer, config)
    describe_tokenizer(writer, folder, "smaug-bpe" if is_third else "smollm")
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for key, weight in tensors(folder, vision=False):
        name = names.get_name(key, try_suffixes=(".weight",))
        if ".attn_q." in name or ".attn_k." in name:
            weight = pair_rotary_rows(weight, head_size(config))
        kind = gguf.GGMLQuantizationType["F32" if weight.ndim == 1 else quantisation]
        writer.add_tensor(name, gguf.quantize(weight, kind), raw_dtype=kind)
    return writer


def projector(folder: Path, target: Path) -> gguf.GGUFWriter:
    config, preprocessor = read(folder, "config.json"), read(folder, "preprocessor_config.json")
    vision = config["vision_config"]
    writer = gguf.GGUFWriter(target, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_use_gelu(True)
    for add, value in (
        (writer.add_vision_image_size, vision["image_size"]),
        (writer.add_vision_patch_size, vision["patch_size"]),
        (writer.add_vision_block_count, vision["num_hidden_layers"]),
        (writer.add_vision_head_count, vision["num_attention_heads"]),
        (writer.add_vision_embedding_length, vision["hidden_size"]),
        (writer.add_vision_feed_forward_length, vision["intermediate_size"]),
        (writer.add_vision_attention_layernorm_eps, vision["layer_norm_eps"]),
        (writer.add_vision_projection_dim, config["text_config"]["hidden_size"]),
        (writer.add_vision_projector_scale_factor, config["scale_factor"]),
        (writer.add_vision_image_mean, preprocessor["image_mean"]),
        (writer.add_vision_image_std, preprocessor["image_std"]),
        # One tile. The model's own setting cuts a picture into sixteen, which takes a processor minutes.
        (writer.add_vision_preproc_image_size, vision["image_size"]),
    ):
        add(value)
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    for key, weight in tensors(folder, vision=True):
        writer.add_tensor(names.get_name(key, try_suffixes=(".weight", ".bias")), weight)
    return writer


def convert(repository: str, quantisation: str, target: Path) -> None:
    wanted = ["*config.json", "tokenizer.json", "chat_template.jinja", "model*.safetensors"]
    folder = Path(snapshot_download(repository, allow_patterns=wanted))
    if quantisation == "template":
        before, after = (folder / "chat_template.jinja").read_text("utf-8").split(END_OF_MESSAGE)
        target.write_text(before + END_WITH_CALLS.strip() + after, "utf-8")
        return
    if quantisation == "projector":
        writer = projector(folder, target)
    else:
        writer = language_model(folder, quantisation, target)
    writer.add_name(repository)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
