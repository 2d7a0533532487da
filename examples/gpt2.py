"""Continues a prompt with a pretrained GPT-2, one token at a time, with a key-value cache."""

import argparse
import sys
import time

from pretrained import configuration, find
from transformer import GPT, Sampler

import pullback as pb

MODEL = "distilbert/distilgpt2"

OUR_NAMES = {
    "transformer.": "", "wte.": "tokens.", "wpe.": "places.", "h.": "blocks.", "ln_f.": "norm.",
    "ln_1.": "first_norm.", "attn.c_attn.": "split.", "attn.c_proj.": "join.",
    "ln_2.": "second_norm.", "mlp.c_fc.": "up.", "mlp.c_proj.": "down.",
}  # fmt: skip


def converted(state):
    """GPT-2's tensors under our names. Its layers' matrices are `[in, out]`, and ours are not."""
    ours = {}
    for name, value in state.items():
        if name.endswith((".attn.bias", ".attn.masked_bias", "lm_head.weight")):
            continue  # Stored causal masks, and a second copy of the tokens.
        for old, new in OUR_NAMES.items():
            name = name.replace(old, new)
        ours[name] = value.T.copy() if name.startswith("blocks.") else value
    return ours


def load_gpt2(source=MODEL):
    settings = configuration(source)
    if settings.get("model_type") != "gpt2":
        sys.exit(f"{source} is not a GPT-2 model")
    sizes = "vocab_size", "n_positions", "n_embd", "n_layer", "n_head"
    model = GPT(*(settings[size] for size in sizes))
    model.load_state_dict(converted(pb.load(find(source, "model.safetensors"))))
    return model.eval()


def load_tokenizer(source):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(find(source, "tokenizer.json")))
    return lambda text: tokenizer.encode(text or "<|endoftext|>").ids, tokenizer.decode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to learn mathematics is")
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--tokens", type=int, default=60)
    parser.add_argument("--temperature", type=float, default=0.7, help="0 takes the likeliest")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--short", action="store_true", help="a tiny untrained model, no download")
    options = parser.parse_args()
    if options.tokens < 1 or not options.temperature >= 0:
        parser.error("--tokens must be positive, and --temperature 0 or more")
    pb.seed(options.seed)
    if options.short:
        model, encode, decode = GPT(256, 128, 32, 2, 2), lambda text: (text or " ").encode(), bytes
    else:
        model, (encode, decode) = load_gpt2(options.model), load_tokenizer(options.model)

    prompt, start = list(encode(options.prompt)), time.perf_counter()
    sampler = Sampler(model, len(prompt) + options.tokens, options.temperature)
    print(decode(prompt + list(sampler.generate(prompt, options.tokens))))
    print(f"\n{options.tokens / (time.perf_counter() - start):.1f} tokens a second, with compiling")


if __name__ == "__main__":
    main()
