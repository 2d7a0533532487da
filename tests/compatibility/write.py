"""Writes the files in `release/`. Only the released version should run this."""

import json
import pickle

import numpy as np

import pullback as pb
from tests.compatibility import subjects, surface


def _dump(name, value):
    (subjects.FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(value, 4))


def _names():
    """The public names, less the members that a class takes from a public base."""
    public, names = surface.public_objects(), surface.describe()
    classes = {path: kind for path, kind in public.items() if isinstance(kind, type)}
    for path, kind in classes.items():
        for base in set(kind.__mro__[1:]) & set(classes.values()):
            for member in set(dir(base)) - set(vars(kind)):
                names.pop(f"{path}.{member}", None)
    return names


def main():
    pb.seed(0)
    modules, trainings = subjects.modules(), subjects.trainings()
    generator, expressions = pb.random.Generator(7), subjects.expressions()
    _dump("tensors", subjects.tensors())
    _dump("modules", modules)
    _dump("trainings", trainings)
    _dump("records", subjects.records())
    _dump("generator", generator)
    _dump("functions", {name: x for name, x in surface.public_objects().items() if callable(x)})
    states = {name: [part.state_dict() for part in parts] for name, parts in trainings.items()}
    pb.save(subjects.FOLDER / "checkpoint.safetensors", {"tensors": subjects.tensors(), **states})
    pb.save_graph(subjects.FOLDER / "expressions.graph", expressions)

    results = {f"module {name}": subjects.run_module(*pair) for name, pair in modules.items()}
    results |= {f"training {name}": subjects.train(*parts) for name, parts in trainings.items()}
    results |= {f"expression {name}": y.evaluate() for name, y in expressions.items()}
    results["generator"] = generator.uniform((3,)).numpy()
    listed = {name: np.asarray(result).tolist() for name, result in results.items()}
    for name, table in (("results", listed), ("names", _names())):
        rows = ",\n".join(f"{json.dumps(key)}: {json.dumps(row)}" for key, row in table.items())
        (subjects.FOLDER / f"{name}.json").write_text(f"{{\n{rows}\n}}\n")


if __name__ == "__main__":
    main()
