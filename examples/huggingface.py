"""Fine-tunes a Hugging Face model, named or in a folder, to tell questions from statements."""

import sys

import transformers

import pullback as pb

source = sys.argv[1] if len(sys.argv) > 1 else "sentence-transformers/all-MiniLM-L6-v2"
things, states = ["it", "my tea", "the door", "a road"], ["open", "hot", "long", "ready", "old"]
texts = [text for a in things for b in states for text in (f"{a} is {b}", f"is {a} {b}")]

transformers.set_seed(0)
pb.seed(0)
tokenizer = transformers.AutoTokenizer.from_pretrained(source)
pretrained = transformers.AutoModelForSequenceClassification.from_pretrained(source)
data = dict(tokenizer(texts, padding=True, return_tensors="np"), labels=pb.arange(40) % 2)
train = {name: x[:30] for name, x in data.items()}
test = {name: x[30:] for name, x in data.items()}

model = pb.from_torch(pretrained.train(), (), train)
optimizer = pb.optim.AdamW(model.parameters(), lr=1e-4)


@pb.compile
def step(batch):
    optimizer.zero_grad()
    loss = model(**batch).loss
    loss.backward()
    optimizer.step()
    return loss


losses = [step(train).item() for _ in range(40)]
is_right = model.eval()(**test).logits.argmax(-1) == test["labels"]
print(f"loss {losses[0]:.3f} to {losses[-1]:.3f}, held-out accuracy {is_right.mean().item():.0%}")
