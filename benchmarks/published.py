"""Six published models, as PyTorch loads them, and batches of any size for each."""

import torch
import transformers


def _ids(batch, length):
    return torch.randint(1000, 20000, (batch, length))


def _text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[1::2, length - length // 4 :] = 0
    return {"input_ids": _ids(batch, length), "attention_mask": mask}


def _classes(batch):
    return {"labels": torch.randint(2, (batch,))}


def _sentences(batch, length):
    return _text(batch, length) | _classes(batch)


def _documents(batch, length):
    ids = _ids(batch, length)
    return {"input_ids": ids, "labels": ids.clone(), "use_cache": False}


def _translations(batch, length):
    return _text(batch, length) | {"labels": _ids(batch, length // 2), "use_cache": False}


def _images(batch, side):
    return {"pixel_values": torch.randn(batch, 3, side, side)} | _classes(batch)


def _speech(batch, length):
    features = torch.randn(batch, 80, 3000)
    return {"input_features": features, "labels": _ids(batch, length), "use_cache": False}


MODELS = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "SequenceClassification", _sentences),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "CausalLM", _documents),
    "t5": ("google-t5/t5-small", "Seq2SeqLM", _translations),
    "vit": ("google/vit-base-patch16-224", "ImageClassification", _images),
    "resnet": ("microsoft/resnet-50", "ImageClassification", _images),
    "whisper": ("openai/whisper-tiny", "SpeechSeq2Seq", _speech),
}


def load(name, dtype=torch.float32):
    """The model with its head, in evaluation mode."""
    path, head, _ = MODELS[name]
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    return getattr(transformers, f"AutoModelFor{head}").from_pretrained(path, dtype=dtype)


def batch_for(name, batch, size):
    """The model's named arguments, with labels. `size` is a length, or the side of an image."""
    torch.manual_seed(batch * size)
    return MODELS[name][2](batch, size)
