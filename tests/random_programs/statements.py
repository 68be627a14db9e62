"""The kinds of statement that a random program is made of."""

import contextlib

import torch

from tests.random_programs.generator import NARROW_FLOATS, Generator, Unfit, need


def _is_wide(g):
    """Eager's own sums of narrow floats depend on the order of their terms."""
    return lambda name: g.tensor(name).dtype not in NARROW_FLOATS


def _at(dim, subscript):
    return "[" + ":, " * dim + subscript + "]"


def _mask_of(g, expression):
    return f"({expression} {g.rng.choice(['> 0', '> 2', '!= 1', '< -1', '== 0', '> 99', '< 99'])})"


def _mask_along(g, x, dim):
    others = [(y, d) for y in g.names for d, s in enumerate(g.shape(y)) if s == g.shape(x)[dim]]
    y, kept = g.rng.choice(others)
    dropped = [d for d in range(len(g.shape(y))) if d != kept]
    return _mask_of(g, f"{y}.float().sum({dropped})" if dropped else y)


def _index_into(g, x, dim):
    return f"(draw({g.seed()}, [{g.rng.choice('ABC3')}], torch.int64, 0, 9999) % {x}.size({dim}))"


def new_input(g):
    shape = g.rng.choice(
        ["A, B", "A, B", "A, B", "B, C", "B, A", "A, C", "A, B, C", "C, A, B", "B, B"]
        + ["A", "B", "C", "A, 1", "A, 3", "A, 2 * B", "2, A, B", "A * C, B", ""]
    )
    dtype = g.dtype()
    learns = dtype == torch.float32 and g.rng.random() < 0.4
    low = 0 if dtype == torch.uint8 else -4
    g.define(f"draw({g.seed()}, [{shape}], {dtype}, {low})" + ".requires_grad_()" * learns)


def factory(g):
    x, dim = g.pick_with_dim()
    g.define(
        f"torch.zeros_like({x})",
        f"torch.full_like({x}, 3)",
        f"{x}.new_ones({x}.shape[{dim}:])",
        f"{x}.new_full({x}.shape[::-1], 2)",
        f"torch.arange({x}.size({dim}), device=device)",
    )


def view(g):
    x, dim = g.pick_with_dim()
    rank = len(g.shape(x))
    other = g.rng.randrange(rank)
    subscript = g.rng.choice(["1:", ":-1", "::2", "1::3", ":3", "-2:", "2:7", "0", "-1", "None"])
    g.define(
        *[x + _at(dim, subscript)] * 5,
        *[f"{x}.transpose({dim}, {other})"] * 2,
        f"{x}.permute({g.rng.sample(range(rank), rank)})",
        f"{x}.view(-1)",
        f"{x}.flatten({min(dim, other)}, {max(dim, other)}).clone()",
        f"{x}.clone(memory_format=torch.contiguous_format).view({x}.shape[::-1])",
        f"{x}.unflatten({dim}, {g.rng.choice(['(2, -1)', '(-1, 2)', '(-1, B)', '(A, -1)'])})",
        f"{x}.unsqueeze({dim}).expand({'-1, ' * dim}{g.rng.choice('23C')}{', -1' * (rank - dim)})",
        f"{x}.diagonal({g.rng.randint(-1, 1)}, {dim}, {other})",
        f"{x}.unfold({dim}, 2, {g.rng.randint(1, 3)})",
        f"{x}.tensor_split(2, {dim})[-1]",
        f"{x}.detach()",
    )


def rearrangement(g):
    x, dim = g.pick_with_dim()
    y = g.pick(lambda name: g.shape(name) == g.shape(x))
    g.define(
        f"{x}.flip({dim})",
        f"{x}.roll({g.rng.randint(-2, 3)}, {dim})",
        f"{x}.clone()",
        f"torch.cat([{x}, {y}], {dim})",
        f"torch.cat([{x}{_at(dim, '1:')}, {y}{_at(dim, ':1')}], {dim})",
        f"torch.stack([{x}, {y}], {g.rng.choice([dim, -1])})",
        f"{x}.repeat({[2 if d == dim else 1 for d in range(len(g.shape(x)))]})",
        f"F.pad({x}, ({g.rng.randint(0, 2)}, {g.rng.randint(0, 2)}))",
        f"{x}.tril({g.rng.randint(-1, 1)})",
        f"{x}.sort(dim={dim}, stable=True, descending={g.rng.random() < 0.5})[{g.seed() % 2}]",
    )


def pointwise(g):
    x = g.pick()
    y, z = g.pick_broadcasting_to(x), g.pick_broadcasting_to(x)
    number = g.rng.choice(["2", "-3", "1", "0", "2.0", "C % 5"])
    g.define(
        *(
            f"{x} {operator} {y}"
            for operator in ["+", "+", "+", "-", "*", "*", "<", "==", "&", "^"]
        ),
        f"{y} * ({number}) + {x}",
        f"{x} - ({number})",
        f"{x} // 3",
        f"-{x}",
        f"{x}.abs()",
        f"{x}.relu()",
        f"{x}.clamp(-2, 3)",
        f"torch.maximum({x}, {y})",
        f"torch.where({_mask_of(g, z)}, {x}, {y})",
        f"{x}.masked_fill({_mask_of(g, y)}, {number})",
        f"({x}.float().tanh() * 5).round() + {y}",
    )


def outer(g):
    (x, dim), y = g.pick_with_dim(), g.pick()
    need(all(s[x].numel() * s[y].numel() < 1_000_000 for s in g.scopes))
    g.define(f"{x}.unsqueeze({dim + 1}) + {y}", f"{x}[..., None] * {y}", f"{y} - {x}")


def cast(g):
    x, dtype = g.pick(), g.dtype()
    # A negative float has no defined value as an unsigned integer.
    g.define(f"{x}.long().to({dtype})" if dtype == torch.uint8 else f"{x}.to({dtype})")


def reduction(g):
    x, dim = g.pick_with_dim(_is_wide(g))
    rank = len(g.shape(x))
    dims, keep = g.rng.sample(range(rank), g.rng.randint(1, rank)), g.rng.random() < 0.5
    g.define(
        *(f"{x}.{name}({dims}, {keep})" for name in ["sum", "sum", "sum", "amax", "amin", "any"]),
        f"{x}.argmax({dim}, {keep})",
        f"{x}.min({dim}, {keep})[{g.seed() % 2}]",
        f"{x}.sign().prod({dim}, {keep})",
        f"{x}.cumsum({dim})",
        f"{x} - {x}.amax({dim}, True)",
        f"{x} + {x}.sum({dim}, True)",
    )


def product(g):
    x = g.pick(g.shape)
    partners = [
        f"{y}.float().movedim({dim}, {max(len(g.shape(y)) - 2, 0)})"
        for y in g.names
        for dim, size in enumerate(g.shape(y))
        if size == g.shape(x)[-1] and len(g.shape(y)) <= 3 and _is_small_product(g, x, y, dim)
    ]
    weight = f"draw({g.seed()}, [{g.rng.choice('BC')}, B])"
    g.define(f"F.linear({x}.float(), {weight})", *(f"{x}.float() @ {y}" for y in partners))


def _is_small_product(g, x, y, dim):
    sizes = ((s[x].numel(), s[y].numel(), max(s[y].size(dim), 1)) for s in g.scopes)
    return all(a * b // inner**2 < 1_000_000 and inner < 4000 for a, b, inner in sizes)


def selection(g):
    x, dim = g.pick_with_dim()
    y = g.pick(lambda name: g.shape(name) == g.shape(x))
    g.define(
        *[x + _at(dim, _mask_along(g, x, dim))] * 5,
        f"{x}[{_mask_of(g, y)}]",
        f"{x}.masked_select({_mask_of(g, g.pick_broadcasting_to(x))})",
        f"{x}.nonzero()",
        x + _at(dim, _index_into(g, x, dim)),
        f"{x}.index_select({dim}, {_index_into(g, x, dim)})",
        f"{x}.gather({dim}, {y}.long() % {x}.size({dim}))",
        f"{x}.detach().unique()",
    )


def counting(g):
    x, dim = g.pick_with_dim()
    y = g.pick(_is_wide(g))
    g.define(
        f"{y} + {x}.size({dim}) % 7", f"{y}[: {x}.size({dim})]", f"{y}[{x}.size({dim}) // 2 :]"
    )


def write(g):
    x = g.pick(g.is_writable)
    y = g.apart_from(g.pick_broadcasting_to(x), x)
    g.execute(
        f"{x}.add_({y})",
        f"{x}.add_({y}, alpha=-2)",
        f"{x}.mul_({y})",
        f"{x}.copy_({y}.abs())",
        f"{x}.fill_({g.rng.randint(0, 3)})",
        f"{x}.clamp_(0, 2)",
        f"{x}.masked_fill_({_mask_of(g, y)}, 1)",
        f"{x}.data.neg_()",
        written=x,
    )


def indexed_write(g):
    x, dim = g.pick_with_dim(lambda name: g.is_writable(name) and _is_wide(g)(name))
    y = g.pick(lambda name: g.shape(name) == g.shape(x))
    source = f"{y}.abs().to({x}.dtype)"
    rows, index = _at(dim, _mask_along(g, x, dim)), _index_into(g, x, dim)
    places = f"{y}.long() % {x}.size({dim})"
    g.execute(
        f"{x}{rows} = {source}{rows}",
        f"{x}{rows} += 1",
        f"{x}[{_mask_of(g, y)}] = 2",
        f"{x}{_at(dim, '1:')} = {source}{_at(dim, ':-1')}",
        f"{x}{_at(dim, '::2')} *= 2",
        f"{x}{_at(dim, '-1')} = {source}{_at(dim, '0')}",
        f"{x}.index_fill_({dim}, {index}, 3)",
        f"{x}.index_add_({dim}, {index}, {source}.index_select({dim}, {index}))",
        f"{x}.scatter_add_({dim}, {places}, {source}.sign())",
        f"{x}.scatter_reduce_({dim}, {places}, {source}, 'amax')",
        written=x,
    )


def read(g):
    x, dim = g.pick_with_dim()
    g.execute(
        f"show({x})",
        f"show(int({x}.size({dim})))",
        f"show({x}.double().sum().item())",
        f"show({x}.float().softmax({dim}), exact=False)",
        f"show({x}.float().mean({dim}), exact=False)",
        f"show(({x}.float() / 16).exp() + {x}.float().sigmoid(), exact=False)",
        "if device != 'cpu': torch.bellows.synchronize()",
    )


def release(g):
    """Dead values may be fused away, and their memory may be overwritten."""
    x = g.pick(lambda name: not g.tensor(name).is_leaf or not g.tensor(name).requires_grad)
    g.execute(f"{x} = draw({g.seed()}, [])")


def backward(g):
    x = g.pick(lambda name: g.tensor(name).grad_fn is not None)
    weight = g.rng.choice(["2", f"{x}.detach().sign()"])
    g.execute(f"({x}.float() * {weight}).sum().backward(retain_graph=True)")


WEIGHTS = {
    new_input: 2,
    factory: 1,
    view: 8,
    rearrangement: 4,
    pointwise: 8,
    outer: 1,
    cast: 2,
    reduction: 4,
    product: 4,
    selection: 5,
    counting: 1,
    write: 5,
    indexed_write: 4,
    read: 2,
    release: 1,
    backward: 3,
}


def generate(seed):
    g = Generator(seed)
    length = g.rng.randint(8, 30)
    while len(g.program.lines) < length:
        (kind,) = g.rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
        with contextlib.suppress(Unfit):
            (new_input if len(g.names) < 2 else kind)(g)

    shown = [name for name in g.names if name in g.names[-2:] or g.rng.random() < 0.3]
    learned = [x for x in g.names if g.tensor(x).is_leaf and g.tensor(x).grad is not None]
    dead = ", ".join(name for name in g.names if name not in shown + learned)
    ending = [f"show({name})" for name in g.rng.sample(shown, len(shown))]
    # A gradient is as inexact as the narrowest float that it passed through, which in nearly every
    # program is float32 or narrower.
    if not any(str(dtype) in line for dtype in NARROW_FLOATS for line in g.program.lines):
        ending += [f"show({name}.grad.float(), exact=False)" for name in learned]
    if g.rng.random() < 0.7:
        ending.insert(0, "if device != 'cpu': torch.bellows.synchronize()")
    if dead:
        ending.insert(0, f"{dead.replace(',', ' =')} = None")
    g.program.lines += ending
    return g.program


def report(seed):
    return generate(seed).report(seed)
