"""Random loops over floats of very unequal size, whose results must have eager's bits.

Each operator here is correctly rounded, and reductions take only small whole numbers. So a result
differs only if two operators were merged or reordered, or a write met what it was to read. The
state is overwritten at each step, which donates its memory.
"""

import random

import torch

from tests.random_programs.program import Program, new_scope

STEPS = 3
STATE = ["s0", "s1", "s2"]
SCALES = ["1.0", "1.0", "0.1", "1 / 3", "2.0**24", "1e8 / 7", "1e-4"]
NUMBERS = ["3", "0.1", "49", "48**-0.5", "1e8", "-7.3", "2.0**24", "(step + 0.3)"]
# Each of these is an [A, B] view of a storage of another shape.
LAYOUTS = [
    "draw({}, [A, B])",
    "draw({}, [1, A, B]).squeeze(0)",
    "draw({}, [A * B]).view(A, B)",
    "draw({}, [B, A]).t()",
]
SYNC = "if device != 'cpu': torch.bellows.synchronize()"


class Loop:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.dtype = self.rng.choice([*[torch.float32] * 4, torch.float64])
        self.names = list(STATE)
        lengths = self.rng.choice([[3, 5, 8], [7, 17, 49], [33, 300, 1030]])
        self.sizes = [(self.rng.choice(lengths), self.rng.choice([2, 3, 16, 49]), 40) for _ in "12"]
        self.setup = [f"{name} = {self.new_input()}" for name in STATE]
        self.body = []

    def seed(self):
        return self.rng.randrange(1000)

    def pick(self):
        return self.rng.choice(self.names[-2:] if self.rng.random() < 0.5 else self.names)

    def new_input(self):
        source = self.rng.choice(LAYOUTS).format(self.seed())
        return f"({source}.to({self.dtype}) + 0.5) * ({self.rng.choice(SCALES)})"

    def whole(self, shape):
        return f"draw({self.seed()} + step, [{shape}], {self.dtype})"

    def rows(self, count):
        return f"draw({self.seed()} + step, [{count}], torch.int64, 0, A)"

    def mask(self):
        return f"(draw({self.seed()} + step, [A]) > 0)"

    def program(self, body):
        lines = [*self.setup, f"for step in range({STEPS}):", *(f"    {line}" for line in body)]
        return Program(lines + [f"show({name})" for name in STATE], self.sizes)

    def stays_normal(self, body):
        """XLA takes subnormal numbers for zero, and infinities would hide what differs."""
        for sizes in self.sizes:
            scope = new_scope("cpu", sizes)
            exec("\n".join(self.setup), scope)
            for step in range(STEPS):
                for line in body:
                    exec(line, scope | {"step": step}, scope)
                    values = (scope[name].abs() for name in self.names if name in scope)
                    if not all(((x == 0) | (x > 1e-15) & (x < 1e15)).all() for x in values):
                        return False
        return True


def arithmetic(loop):
    x, y, z = loop.pick(), loop.pick(), loop.pick()
    first, second = loop.rng.choices("+-*/", k=2)
    a, b = loop.rng.choices(NUMBERS, k=2)
    return [
        f"{x} {first} {y}",
        f"({x} {first} {y}) {second} {z}",
        f"{z} {second} ({x} {first} {y})",
        f"({x} {first} {a}) {second} {b}",
        f"({x} {first} {y}[:1]) {second} {z}[0, 0]",
        f"({x} {first} {x}.size(0)) {second} torch.full_like({x}, {b})",
        f"({x} {first} torch.ones_like({x}).sum(0)) {second} torch.arange(3, B + 3, device=device)",
        f"{x} * {a} + {y} * {a}",
        f"{x} * ({y} > 0) + {z}",
    ]


def cancellation(loop):
    x, y, number = loop.pick(), loop.pick(), loop.rng.choice(NUMBERS)
    narrow = loop.rng.choice(["bfloat16", "float"])
    return [
        f"({x} + {y}) - {x}",
        f"({x} + {number}) - {number}",
        f"{x} * {y} - {y} * {x}",
        f"{x} * {number} - ({x} * {number}).amax(1, True)",
        f"-({x} * {number}).flip(0) + {y}",
        f"torch.where({y} > 0, {x} * {number}, {y}) - {x}",
        f"{x} - {x}.{narrow}().to({x}.dtype)",
        f"({x}.double() * {number}).to({x}.dtype) - {y}",
    ]


def tally(loop):
    """A sum of many small terms, which a large total would swallow one by one."""
    x, terms = loop.pick(), loop.whole("C, B")
    zeros, rows = f"torch.zeros_like({x})", loop.rows("C")
    sums = [
        f"{zeros}.index_add(0, {rows}, {terms})",
        f"{zeros}.index_put(({rows},), {terms}, accumulate=True)",
        f"{zeros}.scatter_add(0, {rows}[:, None].expand(C, B), {terms})",
        f"{zeros}.index_add(0, (rows := {loop.mask()}.nonzero()[:, 0]), {loop.pick()}[rows])",
        f"{terms}.sum(0)",
        f"{terms}.mean(0)",
        f"{loop.whole('A, B')}[{loop.mask()}].sum(0)",
        f"{loop.whole('A, B')}.cumsum(0)",
        f"{loop.whole('A, C')} @ {terms}",
    ]
    first, second = loop.rng.choices(sums, k=2)
    return [
        f"{x} + {first}",
        f"{first} + {x}",
        f"{x} - {first} + {second}",
        f"({x}[:, 0] + {loop.whole('A, C')} @ {loop.whole('C')})[:, None] + {zeros}",
    ]


def overwrite(loop):
    state, x = loop.rng.choice(STATE), loop.pick()
    source = loop.rng.choice([state, state, x])
    view = loop.rng.choice(["", "", ".t()", "[None].squeeze(0)", "[:, None]", "[0]", "[:, -1]"])
    to, of = state + view, source + view
    return [
        f"{state} {loop.rng.choice('+-*')}= {x}.clone()",
        f"{state}.copy_({x}.clone())",
        f"{state} = {x}.clone()",
        f"{state} = {x}[None].clone().squeeze(0)",
        f"{to}[1:] = {of}[:-1].clone()",
        f"{to}[:-1] = {of}[1:] * 3",
        f"{to}[1:] += {of}[:-1].clone()",
        f"{to}[1:] = {of}[1:].flip(0)",
        f"{to}[0] = {of}[-1] - {of}[0]",
        f"{to}.copy_({of}.roll(1, 0))",
        f"{to}.copy_({of}.flip(0))",
        f"{to}[torch.arange(1, len({to}), device=device)] = {of}[:-1].clone()",
        f"{to}.index_add_(0, torch.arange(len({to}), device=device), {of}.flip(0))",
        f"{state}[mask] = {source}.flip(0)[(mask := {loop.mask()})]",
        f"{state}.sub_({source}[:1].clone())",
    ]


def generate(seed):
    loop = Loop(seed)
    length = loop.rng.randint(5, 12)
    while len(loop.body) < length:
        (kind,) = loop.rng.choices([arithmetic, cancellation, tally, overwrite], [3, 2, 2, 5])
        line, names = loop.rng.choice(kind(loop)), loop.names
        if kind is not overwrite:
            loop.names = [*names, f"v{len(names)}"]
            line = f"{loop.names[-1]} = {line}"
        if loop.stays_normal([*loop.body, line]):
            loop.body.append(line)
        else:
            loop.names = names
    made = loop.names[len(STATE) :]
    # A value that is still named is stored, and one that is not may be fused away.
    ending = [f"kept = [{', '.join(f'{name}.neg()' for name in made)}]"]
    ending += [f"{' = '.join(made)} = None"] * bool(made)
    ending += [SYNC] * (loop.rng.random() < 0.7)
    return loop.program([*loop.body, *ending, "for value in kept: show(value)"])
