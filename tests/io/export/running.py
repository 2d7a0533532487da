"""Running exported functions, in either format."""

import numpy as np
import onnx
import onnxruntime

import pullback as pb
from pullback.core.tree import flatten


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def arrays_in(value):
    return [pb.asarray(x).numpy() for x in flatten(value)[0] if hasattr(x, "shape")]


def exported(function, examples, path):
    """A function from the arguments to a list of the arrays that the file gives for them."""
    pb.export(function, examples, path)
    if path.suffix != ".onnx":
        loaded = pb.load_function(path).forward  # Uncompiled, which is much quicker for one call.
        return lambda *args, **kwargs: arrays_in(loaded(*args, **kwargs))
    onnx.checker.check_model(path, full_check=True)
    session = session_of(path)
    names = [each.name for each in session.get_inputs()]

    def run(*args, **kwargs):
        arrays = map(np.array, arrays_in((args, kwargs)))
        return session.run(None, dict(zip(names, arrays, strict=True)))

    return run
