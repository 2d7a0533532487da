"""Every script in examples/ runs in its short mode, without a download."""

import os
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import pullback as pb

EXAMPLES = Path(__file__).parents[1] / "examples"
SCRIPTS = sorted(
    path.stem for path in EXAMPLES.glob("*.py") if "__main__" in path.read_text("utf-8")
)

LEAST_ACCURACY = {"digits": 95, "convnet": 92, "finetune": 70}


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs a script in this process, which has the imports and the kernels already."""
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    default = pb.get_default_dtype()

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, "--short", *map(os.fspath, arguments)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    yield run
    pb.set_default_dtype(default)


@pytest.mark.parametrize("name", SCRIPTS)
def test_short_mode(name, run):
    printed = run(name)
    assert printed
    assert not re.search(r"\bnan\b", printed)
    if name in LEAST_ACCURACY:
        assert min(map(float, re.findall(r"([\d.]+)%", printed))) >= LEAST_ACCURACY[name]


def test_nuts_finds_the_posterior_that_quadrature_gives(run):
    from nuts import EFFECTS, ERRORS

    mean, spread = np.meshgrid(np.linspace(-20, 30, 200), np.arange(0.05, 80, 0.1))
    # The schools' own effects integrate out, since everything about them is normal.
    schools = stats.norm(mean[..., None], np.hypot(spread[..., None], ERRORS)).pdf(EFFECTS)
    weights = schools.prod(-1) * stats.norm(0, 5).pdf(mean) * stats.halfcauchy(0, 5).pdf(spread)
    found = re.findall(r"([\d.]+) ± ([\d.]+)", run("nuts"))
    for values, moments in zip((mean, spread), np.array(found, float), strict=True):
        centre = np.average(values, weights=weights)
        deviation = np.average((values - centre) ** 2, weights=weights) ** 0.5
        assert moments == pytest.approx([centre, deviation], abs=0.1 * deviation)


def test_a_resumed_gpt_ends_with_the_same_bits(run):
    whole = run("char_gpt", "--checkpoint", "whole")
    run("char_gpt", "--checkpoint", "resumed", "--stop-after", "17")
    resumed = run("char_gpt", "--checkpoint", "resumed")
    assert "resuming after step 17" in resumed
    assert whole.partition("validation")[2] == resumed.partition("validation")[2]
    assert Path("whole").read_bytes() == Path("resumed").read_bytes()
    with pytest.raises(SystemExit, match="another --checkpoint"):
        run("char_gpt", "--checkpoint", "whole", "--steps", "99")


def test_gpt2_reads_a_tokenizer_file(run):
    from gpt2 import load_tokenizer
    from tokenizers import Tokenizer, models

    Tokenizer(models.BPE({"a": 0, "b": 1, "ab": 2}, [("a", "b")])).save("tokenizer.json")
    encode, decode = load_tokenizer(".")
    assert encode("aab") == [0, 2]
    assert decode([2]) == "ab"


def test_the_cache_changes_no_token(run):
    from transformer import GPT, Sampler

    pb.seed(0)
    model, ids = GPT(256, 128, 32, 2, 2), [5, 6, 7]
    for block in model.blocks:  # Or else an untrained model would only repeat its last token.
        pb.nn.init.normal_(block.join.weight)
        pb.nn.init.normal_(block.down.weight)
    pb.nn.init.normal_(model.places.weight, std=3)
    cached = list(Sampler(model, 12, temperature=0).generate(ids, 9))
    assert len(set(cached)) > 3
    assert model(pb.tensor([ids + cached]))[0, 2:-1].argmax(1).tolist() == cached


def test_folders_of_pictures_as_people_keep_them(run, tmp_path):
    from finetune import read_folder

    grey = np.full((6, 9), 128, np.uint8)
    pictures = {
        "cat/a.PNG": Image.fromarray(grey),
        "cat/b.jpg": Image.fromarray(grey).convert("CMYK"),
        "cat/c.png": Image.fromarray(grey.astype(np.uint16) << 8),
        "dog/d.gif": Image.fromarray(grey),
        "dog/e.png": Image.fromarray(grey).convert("RGBA"),
    }
    for name, picture in pictures.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        picture.save(tmp_path / name)
    for litter in ("cat/._a.png", "dog/Thumbs.db", "notes.txt"):
        (tmp_path / litter).write_text("not a picture")
    images, labels, names = read_folder(tmp_path, 4)
    assert (labels.tolist(), names) == ([0, 0, 0, 1, 1], ["cat", "dog"])
    assert np.ptp(images, axis=0).max() < 0.03
