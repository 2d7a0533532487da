"""Transformers' architectures at a tiny size, with random weights.

`python -m tests.interop.pytorch.architectures [name ...]` compares all of them with PyTorch.
"""

import sys
import traceback

import torch
import transformers

import pullback as pb
from tests.interop.pytorch.peer import errors

TOLERANCE = 1e-3

_SIZES = {
    **dict.fromkeys(("hidden_size", "d_model", "n_embd", "dim", "embedding_size"), 32),
    **dict.fromkeys(("intermediate_size", "d_ff", "hidden_dim", "ffn_dim"), 48),
    **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim", "word_embed_proj_dim"), 32),
    **dict.fromkeys(("num_hidden_layers", "num_layers", "num_decoder_layers"), 1),
    **dict.fromkeys(("encoder_layers", "decoder_layers"), 1),
    **dict.fromkeys(("num_attention_heads", "encoder_attention_heads", "num_heads"), 4),
    "decoder_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "d_kv": 8,
    "vocab_size": 60,
    "pad_token_id": 1,
    "bos_token_id": 0,
    "eos_token_id": 2,
    "rotary_dim": 4,
    "max_position_embeddings": 64,
    "image_size": 32,
    "patch_size": 8,
}
"""Each configuration takes those of these that it has."""


def text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[0, -2:] = 0
    return {"input_ids": torch.randint(3, 60, (batch, length)), "attention_mask": mask}


def labelled_text(batch, length):
    return text(batch, length) | {"labels": torch.randint(3, 60, (batch, length))}


def two_texts(batch, length):
    return text(batch, length) | {"decoder_input_ids": torch.randint(3, 60, (batch, length - 3))}


def fixed_images(batch, length):
    return {"pixel_values": torch.randn(batch, 3, 32, 32)}


def images(batch, length):
    return {"pixel_values": torch.randn(batch, 3, 8 * length, 8 * length + 16)}


def speech(batch, length):
    ids = torch.randint(3, 60, (batch, length))
    return {"input_features": torch.randn(batch, 8, 24), "decoder_input_ids": ids}


def sound(batch, length):
    return {"input_values": torch.randn(batch, 40 * length)}


def _family(head, inputs, plain, **special):
    settings = {name: {} for name in plain.split()} | special
    return {name: (head, inputs, each) for name, each in settings.items()}


_STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
_WAVES = {"conv_dim": [8, 8], "conv_stride": [5, 2], "conv_kernel": [10, 3]}
_WAVES |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}

ARCHITECTURES = {
    **_family(
        "ForMaskedLM",
        labelled_text,
        "bert roberta distilbert albert electra mpnet xlm-roberta deberta-v2 ernie roformer "
        "convbert modernbert",
    ),
    **_family(
        "ForCausalLM",
        labelled_text,
        "gpt2 llama mistral qwen2 qwen3 gemma gemma2 phi phi3 opt gpt_neox gptj olmo olmo2 "
        "stablelm starcoder2 granite cohere",
    ),
    **_family("ForSeq2SeqLM", two_texts, "t5 mt5 bart mbart pegasus m2m_100"),
    **_family("ForImageClassification", fixed_images, "vit beit dinov2"),
    **_family(
        "ForImageClassification",
        images,
        "",
        resnet=_STAGES,
        regnet=_STAGES | {"groups_width": 4},
        convnext=_STAGES | {"num_stages": 2},
        mobilenet_v1={"depth_multiplier": 0.125, "initializer_range": 0.3},
        swin={"embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 4},
    ),
    **_family("", speech, "", whisper={"num_mel_bins": 8, "max_source_positions": 12}),
    **_family("", sound, "", wav2vec2=_WAVES, hubert=_WAVES),
}


def build(name):
    """The model in evaluation mode, and the function that makes its arguments."""
    head, inputs, settings = ARCHITECTURES[name]
    default = transformers.AutoConfig.for_model(name)
    known = vars(default).keys() | default.attribute_map.keys()
    sizes = {key: size for key, size in _SIZES.items() if key in known and "depths" not in settings}
    config = transformers.AutoConfig.for_model(name, **sizes | settings)
    torch.manual_seed(0)
    return getattr(transformers, f"AutoModel{head}").from_config(config).eval(), inputs


def compare(name):
    """The errors in results and gradients at new sizes, and the number of exports."""
    theirs, inputs = build(name)
    ours = pb.from_torch(theirs, (), inputs(2, 6))
    return *errors(ours, theirs, (), inputs(3, 9)), len(ours._programs)


if __name__ == "__main__":
    names, failed = sys.argv[1:] or list(ARCHITECTURES), []
    for name in names:
        try:
            in_results, in_gradients, exports = compare(name)
            found = f"results {in_results:.1e}  gradients {in_gradients:.1e}  exports {exports}"
            print(f"{name:14} {found}", flush=True)
            failed += [] if in_results < TOLERANCE and in_gradients < TOLERANCE else [name]
        except Exception as error:
            print(f"{name:14}", *traceback.format_exception(error, limit=-3), flush=True)
            failed.append(name)
    print(f"{len(names) - len(failed)} of {len(names)} agree with PyTorch")
    sys.exit(f"These do not: {' '.join(failed)}" if failed else 0)
