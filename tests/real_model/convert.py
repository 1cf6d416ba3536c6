"""`convert.py MODEL FILE` downloads a SmolLM2 model and writes it as GGUF. llama.cpp's own converter needs torch."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

Q8_0 = gguf.GGMLQuantizationType.Q8_0


def write_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def write_tokenizer(writer, config, tokenizer):
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens, added = sorted(ids, key=ids.get), {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in added else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def write_weights(writer, config, path):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in gguf.utility.SafetensorsLocal(path).tensors.items():
        # A bfloat16 is the upper half of a float32.
        weights = (tensor.mmap_bytes().view(np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(tensor.shape)
        if heads := rotated.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring rows of a head, where the checkpoint rotates its two halves.
            weights = weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        renamed = names.get_name(name, try_suffixes=[".weight"])
        if weights.ndim == 1:
            writer.add_tensor(renamed, weights)
        else:
            writer.add_tensor(renamed, gguf.quantize(weights, Q8_0), raw_dtype=Q8_0)


def convert(model, target):
    def download(name):
        return Path(hf_hub_download(model, name))

    config, writer = json.loads(download("config.json").read_bytes()), gguf.GGUFWriter(target, "llama")
    write_shape(writer, config)
    write_tokenizer(writer, config, json.loads(download("tokenizer.json").read_bytes()))
    write_weights(writer, config, download("model.safetensors"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(*sys.argv[1:])
