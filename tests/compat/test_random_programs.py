"""Seeded random programs with views and in-place writes, run by tinyrnn and by PyTorch."""

import os
import random

import numpy as np
import pytest

import tinyrnn as tr

torch = pytest.importorskip("torch")

PROGRAM_COUNT = int(os.environ.get("TINYRNN_PROGRAMS", 150))
STATEMENT_COUNT = 16

# {x} and {y} are variables, {d} and {e} are dimensions of x, {i} is an index, and {c} a constant.
VIEWS = [
    "{x}[{i}]",
    "{x}[..., {i}]",
    "{x}[{i}:]",
    "{x}[:, ::2]",
    "{x}.view(-1)",
    "{x}.view(2, -1)",
    "{x}.reshape(-1)",
    "{x}.flatten()",
    "{x}.t()",
    "{x}.transpose({d}, {e})",
    "{x}.unsqueeze({d})",
    "{x}.squeeze()",
    "{x}.narrow({d}, 1, 1)",
    "{x}.chunk(2, {d})[{i}]",
    "{x}.unbind({d})[{i}]",
    "{x}.expand_as({y})",
    "{x}.contiguous()",
    "{x}.data",
]
COPIES = ["{x}.clone()", "{x} * {c}", "{x} + {y}", "{x} * {y}", "{x}.tanh()", "{x}.sum({d})"]
COPIES += ["{x}[[1, 0]]", "{x}.flip({d})", "{x}.repeat(2, 1)", "T.stack([{x}, {y}], {d})"]
# A source is cloned, because PyTorch's result is undefined if it overlaps the destination.
WRITES = [
    "{x}.add_({y}.clone(), alpha={c})",
    "{x}.mul_({c})",
    "{x}.transpose({d}, {e}).mul_({x}.transpose({d}, {e}).contiguous().clone())",
    "{x}.mul_({y}.clone())",
    "{x}.copy_({y}.clone())",
    "{x}.fill_({c})",
    "{x}.zero_()",
    "{x}.tanh_()",
    "{x}.clamp_(-0.77, 0.77)",
    "{x}.masked_fill_({y} > 0.123, {c})",
    "{x} += {c}",
    "{x} -= {y}.clone()",
    "{x}[{i}] = {c}",
    "{x}[{i}] = {y}.clone()",
    "{x}[{i}][0] = {c}",
    "{x}[..., {i}] *= {c}",
    "{x}[[1, 0]] = {y}.clone()",
    "{x}[{x} > 0.123] = {c}",
    "{x}.unsqueeze_({d})",
    "{x}.squeeze_()",
    "{x}.transpose_({d}, {e})",
    "{x}.data.add_({c})",
    "with T.no_grad(): {x}.mul_({c})",
]
PREAMBLE = [
    "w = T.tensor(values[0], requires_grad=True, device=device)",
    "v0 = w * 1",
    "v1 = T.tensor(values[1], device=device)",
    "v2 = w[0, :, :2] + 1",
]


def start_program(library, device, seed):
    values = np.random.default_rng(seed).normal(size=(2, 2, 2, 4))
    variables = {"T": library, "device": device, "values": values, "data_views": []}
    exec("\n".join(PREAMBLE), variables)
    return variables


def list_names(variables):
    return [name for name in variables if name[0] == "v" and name[1:].isdigit()]


def make_statement(generator, variables):
    names = list_names(variables)
    x, y = generator.choice(names), generator.choice(names)
    d, e = (generator.randrange(max(1, variables[x].ndim)) for _ in range(2))
    templates = generator.choice([VIEWS, VIEWS, COPIES, WRITES, WRITES, WRITES])
    template = generator.choice(templates)
    if templates is WRITES and 0 in variables[x].stride():
        return "pass"  # an expanded tensor can't be written
    if not variables[x].ndim and ("{d}" in template or "[" in template):
        return "pass"
    constant = generator.choice([-1.5, 0.5, 2])
    text = template.format(x=x, y=y, d=d, e=e, i=generator.randrange(2), c=constant)
    return text if templates is WRITES else f"v{len(names)} = {text}"


def run_in_pytorch(statements, variables):
    """Raises RuntimeError for a statement that PyTorch rejects, or that is known to differ."""
    for statement in statements:
        exec(statement, variables)
        if statement.endswith(".data"):
            variables["data_views"].append(variables[statement.split()[0]])
        for name in list_names(variables):
            variables[name].sum()  # raises for a view that PyTorch can no longer differentiate
        if any(x.requires_grad for x in variables["data_views"]):
            raise RuntimeError("in tinyrnn, a `.data` that joins the graph stops being a view")


def generate_program(seed):
    """The statements that PyTorch accepts, and its variables after running them."""
    generator, statements = random.Random(seed), []
    variables = start_program(torch, "cpu", seed)
    while len(statements) < STATEMENT_COUNT:
        statement = make_statement(generator, variables)
        if seed % 2 and ".data" in statement:  # see `check_program`
            continue
        try:
            run_in_pytorch([statement], variables)
            statements.append(statement)
        except (RuntimeError, IndexError):  # it may have had an effect, so start again without it
            variables = start_program(torch, "cpu", seed)
            run_in_pytorch(statements, variables)
    return statements, variables


def compute_gradient(variables):
    tensors = [variables[name] for name in list_names(variables)]
    weights = [np.cos(np.arange(x.numel()) + k).reshape(x.shape) for k, x in enumerate(tensors)]
    sum((x * x.new_tensor(weight)).sum() for x, weight in zip(tensors, weights)).backward()
    return variables["w"].grad.numpy()


def check_program(seed, backend):
    """Returns whether the gradients were compared too."""
    statements, expected = generate_program(seed)
    actual, listing = start_program(tr, backend, seed), "\n".join([f"# seed {seed}", *statements])
    generator = random.Random(seed)
    for statement in statements:
        exec(statement, actual)
        if generator.random() < 0.3:  # a view is derived again only when it is read
            actual[generator.choice(list_names(actual))].tolist()
    for name in list_names(expected):
        pair = actual[name].numpy(), expected[name].detach().numpy()
        np.testing.assert_allclose(*pair, 1e-9, 1e-9, err_msg=f"{name}\n{listing}", strict=True)
    # An unrecorded write changes the values that PyTorch has saved, but not ours.
    has_saved_values = any(
        " * v" in s or "tanh" in s or "mul_(v" in s or "clamp" in s for s in statements
    )
    if has_saved_values and any(".data" in statement for statement in statements):
        return False
    try:
        expected_grad = compute_gradient(expected)
    except RuntimeError as error:
        if "modified by an inplace operation" in str(error):
            return False
        raise
    np.testing.assert_allclose(compute_gradient(actual), expected_grad, 1e-9, 1e-9, err_msg=listing)
    return True


@pytest.mark.parametrize(
    "program",
    [
        "v1[1][0] = 2; v3 = v1[:, 0].contiguous(); v3 += 1",
        "v3 = v1[:, ::2]; v1[1] = 2; v3.flatten().zero_()",
        "v3 = T.stack([v2.t(), v2.t()]); v4 = v3.view(-1); v3[1] = 0",
        "v2.t().mul_(v2.clone()); v2.reshape(-1).add_(1)",
        "v3 = v1.transpose(0, 1) * 2 + v1[0, 0]; v3.reshape(-1).zero_()",
        "v3 = v0[1]; v0 += 1; v0.unsqueeze_(0); v3 *= 2",
    ],
)
def test_aliasing_follows_the_memory_layout_of_pytorch(program, backend):
    actual, expected = start_program(tr, backend, 0), start_program(torch, "cpu", 0)
    for variables in (actual, expected):
        exec(program, variables)
    for name in list_names(expected):
        np.testing.assert_allclose(actual[name].numpy(), expected[name].detach().numpy())


def test_random_programs_match_pytorch(backend):
    compared_count = sum(check_program(seed, backend) for seed in range(PROGRAM_COUNT))
    assert compared_count > PROGRAM_COUNT / 3
