"""Random Python functions of loops, branches, jumps, views and writes, as source text.

Each takes a matrix `m`, vectors `a` and `b`, a vector `k` of integers and one integer `n`. All
sizes are `SIZE`. It changes them, and returns a float and an integer.
"""

import random

SIZE = 5

_PRELUDE = """
import math
import numpy as np

def clamp(x, low, high=1.5):
    if x < low:
        return low
    elif x > high:
        return high
    return x

def first_above(values, level):
    for at, value in enumerate(values):
        if value > level:
            return at
    return -1

def shift(values, by):
    values += by
    values[0] = values[-1] * 0.5

mix = lambda x, y: 0.5 * x if x > y else 0.25 * y

def f(m, a, b, k, n):
    s, t, p, q = 0.0, a[1], 1, n + 0
    u, v = a, b.copy()
"""


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.counters, self.loops, self.names = [], [], 0, 0
        self.budget = self.random.randint(4, 14)
        while self.budget > 0:
            self.statement(1)
        self.add(1, "return s + t + (u * v).sum(), p + q")
        self.source = _PRELUDE + "\n".join(self.lines) + "\n"

    def add(self, depth, line):
        self.lines.append("    " * depth + line)

    def pick(self, *choices):
        return self.random.choice(choices)

    def filled(self, depth, *templates):
        """One of the templates, with a random expression for each of its fields."""
        return self.pick(*templates).format_map(_Fields(self, depth))

    def index(self, depth):
        """An index in range, which may be negative."""
        counters = [*self.counters, *(f"-1 - {name}" for name in self.counters[-1:])]
        others = ["{integer} % 5", "k[{index}] % 5 - 2"] if depth else []
        return self.filled(depth - 1, *counters, *counters, "0", "2", "-1", *others)

    def bound(self, depth):
        """A bound of a slice, which may be out of range."""
        counters = [f"{name}{step}" for name in self.counters for step in ("", " + 1", " - 2")]
        return self.pick(*counters, "", "1", "-1", "n", "p % 9 - 4", "q % 7")

    def cut(self, depth):
        return f"{self.bound(0)}:{self.bound(0)}{self.pick('', '', '', ':2', ':-1', ':-2')}"

    def integer(self, depth):
        if depth <= 0:
            return self.pick("p", "q", "n", "3", "-2", *self.counters)
        return self.filled(
            depth - 1,
            *("{integer}", "k[{index}]", "({integer} + {integer})", "({integer} - {integer})"),
            *("({integer} * {integer})", "({integer} // 3)", "({integer} % (abs({integer}) + 1))"),
            *("min({integer}, {integer})", "max({integer}, {integer}, 0)", "({integer} & 6)"),
            *("({integer} if {test} else {integer})", "len({vector}[{cut}])", "({integer} >> 1)"),
            *("first_above({vector}, {real})", "int({real} * 2.7)", "({integer} or {integer})"),
            *("(-1) ** ({integer} % 4)", "int({test})", "(~{integer} ^ {integer} << 2)"),
        )

    def real(self, depth):
        if depth <= 0:
            return self.filled(0, "s", "t", "0.3", "{vector}[{index}]", "m[{index}, {index}]")
        cut = self.cut(0)
        return self.filled(
            depth - 1,
            *("{real}", "({real} + {real})", "({real} - {real})", "({real} * {real})"),
            *("({real} / (2 + {real} ** 2))", "math.sin({real})", "np.tanh({real})", "abs({real})"),
            *("min({real}, {real})", "max({real}, {real})", "({real} if {test} else {real})"),
            *(
                "clamp({real}, -0.5)",
                "mix({real}, {real})",
                "(0.1 * {integer})",
                "m[{index}][{index}]",
            ),
            *(f"({{vector}}[{cut}] @ {{vector}}[{cut}])", f"np.sum({{vector}}[{cut}] * {{real}})"),
            *(
                "m[{cut}, {cut}].sum()",
                "{vector}[{cut}][::-1][{cut}].sum()",
                "np.sum(a[a > {real}])",
            ),
            f"(m[{{cut}}, {cut}] @ {{vector}}[{cut}]).sum()",
        )

    def vector(self, depth):
        return self.filled(0, "a", "b", "u", "v", "u", "v", "m[{index}]", "m[:, {index}]")

    def test(self, depth):
        simple = ("{real} > {real} + 0.01", "{integer} < {integer}", "{integer} % 2 == 0")
        nested = ("({test} and {test})", "({test} or {test})", "(not {test})", "0 < {integer} <= 3")
        return self.filled(depth - 1, *simple, *(nested if depth > 0 else ()))

    def block(self, depth):
        for _ in range(self.random.randint(1, 3)):
            self.statement(depth)

    def statement(self, depth):
        self.budget -= 1
        kinds = [self.assignment] * 3 + [self.write] * 3 + [self.alias]
        if depth < 5 and self.budget > 0:
            kinds += [self.branch, self.jump, self.counted, self.counted, self.repeated]
        self.pick(*kinds)(depth)

    def assignment(self, depth):
        real = ("s = np.tanh({real})", "t = math.cos({real})", "s += 0.1 * np.sin({real})")
        whole = ("p = {integer} % 17 - 5", "q = ({integer} + q) % 11", "p += 1", "p, q = q, p")
        self.add(depth, self.filled(2, *real, *whole, "s, t = t, s", "t *= 0.9"))

    def write(self, depth):
        cut = self.cut(0)
        line = self.filled(
            1,
            *("{vector}[{index}] = np.sin({real})", "m[{index}, {index}] += 0.1 * np.cos({real})"),
            *("k[{index}] = {integer} % 13", "{vector}[{cut}] = np.sin({real})", "u *= 0.9"),
            f"{{vector}}[{cut}] += 0.1 * np.sin({{vector}}[{cut}])",
            f"{{vector}}[{cut}] = {{vector}}[{cut}][::-1].copy()",
            *("m[{cut}, {cut}] *= 0.8", "shift({vector}, 0.1)", "m[{index}] = np.sin({vector})"),
            *("a[{index}], b[{index}] = b[{index}], a[{index}]", "m.T[{index}][{index}] = 0.7"),
            *("v[v > 0.2] *= 0.5", "m.reshape(-1)[{index}] -= 0.1", "v -= 0.1 * np.sin(u)"),
        )
        self.add(depth, line)

    def alias(self, depth):
        if self.random.random() < 0.5:
            lines = ("u, v = v, u", "u = np.sin(v)", "v = u", "v = b", "u = {vector}.copy()")
            self.add(depth, self.filled(1, *lines, "u = a if {test} else v", "u = u * 0.5"))
            return
        self.names += 1
        name = f"view{self.names}"
        self.add(depth, f"{name} = " + self.filled(1, "{vector}", "{vector}[{cut}]", "m[{cut}]"))
        self.block(depth)
        self.add(depth, self.pick(f"{name} *= 0.7", f"s += 0.1 * np.sum({name})"))

    def branch(self, depth):
        self.add(depth, f"if {self.test(1)}:")
        self.block(depth + 1)
        for heading in self.pick([], ["else:"], [f"elif {self.test(1)}:", "else:"]):
            self.add(depth, heading)
            self.block(depth + 1)

    def jump(self, depth):
        self.add(depth, f"if {self.test(1)}:")
        if self.random.random() < 0.4:
            self.statement(depth + 1)
        jumps = ["break", "continue"] * 2 if self.loops else []
        self.add(depth + 1, self.filled(1, "return {real} + s, {integer}", *jumps))

    def counted(self, depth):
        self.names += 1
        name, outer = f"i{self.names}", self.pick("3", *self.counters)
        heading = self.filled(
            0,
            *("in range(5)", "in range(1, 4)", "in range(4, -1, -1)", "in range(0, 5, 2)"),
            *(f"in range({outer})", f"in range({outer} + 1, 5)", f"in reversed(range({outer}))"),
            *("in range(n)", "in range(p % 5, q % 6)", "in (0, 3)", ", x in enumerate({vector})"),
            ", (x, y) in enumerate(zip(a[{cut}], b))",
        )
        self.add(depth, f"for {name} {heading}:")
        if heading.startswith(","):
            self.add(depth + 1, "s += 0.1 * x")
        self.counters.append(name)
        self.body(depth)
        self.counters.pop()
        self.otherwise(depth)

    def repeated(self, depth):
        self.names += 1
        name = f"w{self.names}"
        self.add(depth, f"{name} = 0")
        is_endless = self.random.random() < 0.3
        test = self.filled(1, f"{name} < 3", f"{name} < 4 and {{test}}", f"{name} < n")
        self.add(depth, f"while {'True' if is_endless else test}:")
        self.add(depth + 1, f"{name} += 1")
        if is_endless:
            self.add(depth + 1, f"if not ({test}):")
            self.add(depth + 2, "break")
        self.counters.append(name)
        self.body(depth)
        self.counters.pop()
        self.otherwise(depth)

    def body(self, depth):
        self.loops += 1
        self.block(depth + 1)
        self.loops -= 1

    def otherwise(self, depth):
        if self.random.random() < 0.15:
            self.add(depth, "else:")
            self.block(depth + 1)


class _Fields:
    """Makes a new expression each time that a template asks for one."""

    def __init__(self, program, depth):
        self.program, self.depth = program, depth

    def __getitem__(self, kind):
        return getattr(self.program, kind)(self.depth)
