"""Mistakes that new users make. Each message must name the cause, and then the way out."""

import numpy as np
import pytest

import pullback as pb

MISTAKES = {
    "pb.zeros(2, 3)": (TypeError, r"one argument.*pb.zeros\(\(2, 3\)\)"),
    "pb.tensor([[1, 2], [3]])": (ValueError, "equal lengths.*Pad"),
    "pb.tensor([1, 2], requires_grad=True)": (TypeError, "int64.*Write 1.0"),
    "pb.ones(2, device='gpu')": (ValueError, "cuda.*got 'gpu'"),
    "pb.ones(2, dtype='float33')": (TypeError, "float32.*got 'float33'"),
    "x.backward()": (RuntimeError, "no tensor that requires grad.*requires_grad=True"),
    "y = w.exp(); y.backward(); y.backward()": (RuntimeError, "freed.*retain_graph=True"),
    "w -= 1": (RuntimeError, "leaf.*no_grad"),
    "x[0][1] = 1": (ValueError, r"view.*x\[0, 1\]"),
    "n = pb.arange(3); n += 0.5": (TypeError, "cannot hold float32.*astype"),
    "pb.nn.Parameter(1.0).data = 2": (AttributeError, r"'data'.*x.set\(value\)"),
    "x + x.T": (ValueError, r"\(2, 3\) and \(3, 2\).*equal or 1"),
    "x @ x": (ValueError, "inner sizes.*transpose_b=True"),
    "x[x]": (TypeError, "float32.*astype"),
    "if x > 0: pass": (ValueError, r"one element.*\.any\(\)"),
    "x.item()": (ValueError, "one element.*tolist"),
    "x[None].transpose(1, 2)": (ValueError, "3 axes.*swapaxes"),
    "pb.where(x, 1, 0)": (TypeError, "must be bool.*x != 0"),
    "pb.concat(x, x)": (TypeError, "needs a list.*got Tensor"),
    "pb.cat": (AttributeError, "'cat'.*pb.concat"),
    "pb.randn": (AttributeError, "'randn'.*pb.random.normal"),
    "pb.jit": (AttributeError, "'jit'.*pb.compile"),
    "pb.arrange": (AttributeError, "'arrange'.*arange"),
    "pb.log_sum_exp": (AttributeError, "'log_sum_exp'.*logsumexp"),
    "x.view(6)": (AttributeError, "'view'.*reshape"),
    "x.cuda()": (AttributeError, r"'cuda'.*x\.to"),
    "x.at[0].set(1)": (AttributeError, r"'at'.*x\[i\] = v"),
    "np.asarray(w)": (TypeError, r"drop its gradient.*\.numpy\(\)"),
    "pb.grad(pb.sin)(x)": (ValueError, "scalar.*Sum it"),
    "pb.grad(pb.sin)(1)": (TypeError, "int64.*Write 1.0"),
    "pb.nn.CrossEntropyLoss()": (AttributeError, "CrossEntropyLoss.*cross_entropy"),
    "pb.nn.cross_entropy(x, pb.tensor([0.0, 1.0]))": (ValueError, "probabilities.*astype"),
    "pb.nn.cross_entropy(x, pb.tensor([0, 3]))": (IndexError, "3 classes.*from 0 to 2"),
    "pb.nn.mse_loss(x, x[0])": (ValueError, "shape.*Reshape"),
    "pb.nn.Conv2d(3, 4, 3)(pb.ones((1, 3, 8, 8)))": (ValueError, "kernel.*Channels come last"),
    "pb.nn.Sequential(pb.nn.ReLU)": (TypeError, "class.*Call a class"),
    "pb.optim.SGD(pb.nn.Linear(2, 2), lr=0.1)": (TypeError, r"Linear.*parameters\(\)"),
    "pb.save({'x': x}, 'file')": (TypeError, "path first.*got dict"),
    "pb.exp(pb.sparse.eye(2))": (TypeError, r"dense tensor.*\.values"),
    "pb.derive(x * x, x)": (TypeError, "plain value.*pb.variable"),
    "float(pb.variable(1.0, 'a') + 1)": (TypeError, "expression.*evaluate"),
    "pb.compile(lambda x: x if x.sum() > 0 else -x)(x)": (pb.CompileError, "(?s)value.*pb.cond"),
}


@pytest.mark.parametrize("code", MISTAKES)
def test_the_message_names_the_cause_and_the_fix(code):
    kind, message = MISTAKES[code]
    names = {"pb": pb, "np": np, "x": pb.ones((2, 3)), "w": pb.ones(3, requires_grad=True)}
    with pytest.raises(kind, match=message):
        exec(code, names)


@pytest.mark.parametrize(
    ("owner", "name"), [(pb, "medium"), (pb, "gradients_of"), (pb, "rsign"), (pb.nn, "RReLU6")]
)
def test_a_name_that_only_looks_like_another_gets_no_hint(owner, name):
    with pytest.raises(AttributeError, match=f"'{name}'$"):
        getattr(owner, name)


@pytest.mark.parametrize(
    "code",
    [
        "pb.all(x, axis=7)",
        "pb.count_nonzero(x, axis=7)",
        "pb.greater(x, x.T)",
        "pb.logical_and(x > 0, x.T > 0)",
        "pb.isclose(x, x.T)",
        "pb.dot(x, x)",
        "pb.sigmoid(x * 1j)",
        "pb.clip(x * 1j, 0, 1)",
        "pb.nn.gelu(x * 1j)",
        "pb.special.xlogy(x, x.T)",
        "pb.special.digamma(x * 1j)",
    ],
)
@pytest.mark.parametrize("wrap", [lambda f: f, pb.compile])
def test_an_error_names_the_operation_that_was_called_and_not_one_of_its_steps(code, wrap):
    name = code.partition("(")[0].rpartition(".")[2]
    with pytest.raises((TypeError, ValueError), match=f"^{name}: "):
        wrap(eval(f"lambda x: {code}"))(pb.ones((2, 3)))
