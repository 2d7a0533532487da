import runpy
import sys
from pathlib import Path

import transformers

EXAMPLE = Path(__file__).parents[3] / "examples" / "huggingface.py"


def test_the_example_trains_a_model_from_a_folder(tmp_path, monkeypatch):
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] is it"
    vocabulary = {word: at for at, word in enumerate(words.split())}
    transformers.BertTokenizer(vocabulary).save_pretrained(tmp_path)
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(
        vocab_size=7, num_hidden_layers=1, initializer_range=0.3, **sizes
    )
    transformers.set_seed(0)
    transformers.BertForSequenceClassification(config).save_pretrained(tmp_path)
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, str(tmp_path)])
    names = runpy.run_path(str(EXAMPLE))
    assert sum(names["losses"][-10:]) < 0.9 * sum(names["losses"][:10])
    assert names["step"].recordings == 1
