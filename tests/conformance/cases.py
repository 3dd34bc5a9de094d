"""Computations written once, for PyTorch and for tinyrnn.

Each case takes a `Library` and returns named results. record_pytorch.py stores PyTorch's, and
test_pytorch.py compares tinyrnn's. Inputs and weights come from NumPy's legacy generator, whose
stream never changes, so only the results need storing.
"""

import functools
import json
import zlib
from pathlib import Path

import numpy as np

DIRECTORY = Path(__file__).parent
RECORD_PATH = DIRECTORY / "pytorch.npz"
CASES = {}
T, B, D, H = 4, 3, 2, 3


def get_attribute(module, dotted_name):
    for name in dotted_name.split("."):
        module = module[int(name)] if name.isdigit() else getattr(module, name)
    return module


class Library:
    """What differs between the libraries: tensor creation, device placement and packing."""

    def __init__(self, tr, case, dtype, **placement):
        self.tr, self.nn, self.F = tr, tr.nn, tr.nn.functional
        self.dtype, self.placement = dtype, placement
        self.random = np.random.RandomState(zlib.crc32(case.encode()))

    def sample_tensor(self, *shape, requires_grad=True):
        values = np.asarray(self.random.standard_normal(shape), self.dtype)
        return self.tr.tensor(values, requires_grad=requires_grad, **self.placement)

    def initialize_weights(self, module):
        """Load weights that depend only on the case and on the order of the parameters."""
        module = module.double() if self.dtype == "float64" else module
        values = {
            name: self.tr.tensor(self.random.uniform(-0.8, 0.8, p.shape).astype(self.dtype))
            for name, p in module.state_dict().items()
        }
        parameters = {name: get_attribute(module, name) for name in values}
        last_values = {parameters[name]: value for name, value in values.items()}  # if tied
        module.load_state_dict({name: last_values[p] for name, p in parameters.items()})
        return module.to(*self.placement.values())

    def run_padded(self, layer, x, state, lengths):
        return layer(x, state, lengths=lengths)

    def make_recurrent_layer(self, name, *args, **options):
        return getattr(self.nn, name)(*args, **options)

    def differentiate(self, outputs, inputs, module=None):
        """The outputs, and every gradient under a random upstream gradient."""
        loss = sum((y * self.sample_tensor(*y.shape, requires_grad=False)).sum() for y in outputs)
        loss.backward()
        results = {f"output {i}": y for i, y in enumerate(outputs)}
        results |= {f"gradient of input {i}": x.grad for i, x in enumerate(inputs)}
        if module is not None:
            results |= {f"gradient of {name}": p.grad for name, p in module.named_parameters()}
        return results


def register_case(name, function, *args, **options):
    assert name not in CASES
    CASES[name] = functools.partial(function, *args, **options)


def flatten_outputs(result):
    return (
        [x for element in result for x in flatten_outputs(element)]
        if isinstance(result, tuple)
        else [result]
    )


def run_recurrent_case(layer_name, lib, lengths=None, unbatched=False, zero_state=False, **options):
    layer = lib.initialize_weights(lib.make_recurrent_layer(layer_name, D, H, **options))
    layer = layer.eval() if options.get("dropout") else layer
    cell_count = options.get("num_layers", 1) * (1 + options.get("bidirectional", 0))
    x = lib.sample_tensor(
        *((T,) if unbatched else (B, T) if options.get("batch_first") else (T, B)), D
    )
    shape = (cell_count, H) if unbatched else (cell_count, B, H)
    states = (
        [] if zero_state else [lib.sample_tensor(*shape) for _ in range(1 + (layer_name == "LSTM"))]
    )
    state = None if zero_state else tuple(states) if layer_name == "LSTM" else states[0]
    result = layer(x, state) if lengths is None else lib.run_padded(layer, x, state, lengths)
    return lib.differentiate(flatten_outputs(result), [x, *states], layer)


def run_cell_case(layer_name, lib, batch=(B,), zero_state=False, **options):
    step = lib.initialize_weights(getattr(lib.nn, layer_name + "Cell")(D, H, **options))
    x = lib.sample_tensor(*batch, D)
    states = (
        []
        if zero_state
        else [lib.sample_tensor(*batch, H) for _ in range(1 + (layer_name == "LSTM"))]
    )
    state = None if zero_state else tuple(states) if layer_name == "LSTM" else states[0]
    return lib.differentiate(flatten_outputs(step(x, state)), [x, *states], step)


ALL_OPTIONS = {"num_layers": 2, "bidirectional": True, "batch_first": True, "lengths": [2, 4, 1]}
for label, kind, cell_options in [
    ("tanh", "RNN", {}),
    ("relu", "RNN", {"nonlinearity": "relu"}),
    ("lstm", "LSTM", {}),
    ("gru", "GRU", {}),
]:
    for variant, options in {
        "plain": {},
        "zero-state": {"zero_state": True},
        "stacked": {"num_layers": 3},
        "bidirectional": {"bidirectional": True},
        "batch-first": {"batch_first": True},
        "no-bias": {"bias": False},
        "lengths": {"lengths": [3, 1, 2]},
        "unbatched": {"unbatched": True, "bidirectional": True, "batch_first": True},
        "dropout-in-eval": {"num_layers": 2, "dropout": 0.5},
        "everything": ALL_OPTIONS,
    }.items():
        register_case(
            f"recurrent-{label}-{variant}", run_recurrent_case, kind, **cell_options, **options
        )
    register_case(f"cell-{label}", run_cell_case, kind, **cell_options)
    register_case(f"cell-{label}-no-bias", run_cell_case, kind, bias=False, **cell_options)
    register_case(f"cell-{label}-zero-state", run_cell_case, kind, zero_state=True, **cell_options)
    register_case(f"cell-{label}-unbatched", run_cell_case, kind, batch=(), **cell_options)


def run_layer_case(make, shape, lib):
    module, x = lib.initialize_weights(make(lib.nn)), lib.sample_tensor(*shape)
    return lib.differentiate([module(x)], [x], module)


def make_perceptron(nn):
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 5), nn.ReLU(), nn.Linear(5, 2))


register_case("linear", run_layer_case, lambda nn: nn.Linear(4, 3), (5, 4))
register_case("linear-vector", run_layer_case, lambda nn: nn.Linear(4, 3), (4,))
register_case("linear-sequence", run_layer_case, lambda nn: nn.Linear(4, 3), (2, 3, 4))
register_case("linear-no-bias", run_layer_case, lambda nn: nn.Linear(4, 3, bias=False), (5, 4))
register_case("layer-norm", run_layer_case, lambda nn: nn.LayerNorm(4), (2, 3, 4))
register_case(
    "layer-norm-two-dims", run_layer_case, lambda nn: nn.LayerNorm((3, 4), eps=0.1), (2, 3, 4)
)
register_case("sequential", run_layer_case, make_perceptron, (6, 4))


def run_embedding_case(ids, lib, **options):
    table = lib.initialize_weights(lib.nn.Embedding(5, 3, **options))
    return lib.differentiate([table(lib.tr.tensor(ids))], [], table)


register_case("embedding", run_embedding_case, [[1, 4, 1], [0, 1, 4]])
register_case("embedding-one-id", run_embedding_case, 2)
register_case("embedding-padding", run_embedding_case, [[1, 4, 1], [0, 1, 0]], padding_idx=0)
register_case("embedding-padding-from-the-end", run_embedding_case, [4, 1, 4], padding_idx=-1)


def run_function_case(compute, shapes, lib):
    inputs = [lib.sample_tensor(*shape) for shape in shapes]
    return lib.differentiate(flatten_outputs(compute(lib, *inputs)), inputs)


def register_function(name, compute, *shapes):
    register_case(name, run_function_case, compute, shapes)


def register_losses(reduction):
    def make_cross_entropy(targets, **options):
        return lambda lib, x: lib.nn.CrossEntropyLoss(reduction=reduction, **options)(
            3 * x, lib.tr.tensor(targets)
        )

    def compute_binary_cross_entropy(lib, x, y):
        return lib.F.binary_cross_entropy_with_logits(4 * x, lib.tr.sigmoid(y), reduction=reduction)

    def compute_mse(lib, x, y):
        return lib.nn.MSELoss(reduction=reduction)(x, y)

    register_function(f"cross-entropy-{reduction}", make_cross_entropy([0, 4, 2, 2]), (4, 5))
    register_function(
        f"cross-entropy-{reduction}-ignored", make_cross_entropy([0, -100, 2, -100]), (4, 5)
    )
    register_function(
        f"cross-entropy-{reduction}-ignore-0",
        make_cross_entropy([0, 4, 0, 2], ignore_index=0),
        (4, 5),
    )
    register_function(f"cross-entropy-{reduction}-one-row", make_cross_entropy(3), (5,))
    register_function(
        f"binary-cross-entropy-{reduction}", compute_binary_cross_entropy, (3, 2), (3, 2)
    )
    register_function(f"mse-{reduction}", compute_mse, (3, 2), (3, 2))


for reduction in ("mean", "sum", "none"):
    register_losses(reduction)
register_function("softmax", lambda lib, x: (lib.F.softmax(x, 0), lib.F.softmax(x, dim=-1)), (3, 4))
register_function("log-softmax", lambda lib, x: lib.F.log_softmax(x, dim=1), (2, 3, 4))
register_function("layer-norm-bare", lambda lib, x: lib.F.layer_norm(x, (4,)), (3, 4))
register_function("one-hot", lambda lib, x: lib.F.one_hot(lib.tr.tensor([2, 0])) * x, (2, 3))
register_function(
    "max", lambda lib, x: (x.max(), x.max(1)[0], x.max(0, keepdim=True).values), (3, 4)
)
register_function("max-ties", lambda lib, x: lib.tr.stack([x, x.detach()]).max(), (3,))
register_function("max-ties-along", lambda lib, x: lib.tr.stack([x, x.detach()]).max(0)[0], (3,))
register_function(
    "kinks", lambda lib, x: lib.tr.relu(x - x.detach()) + (x - x.detach()).abs(), (3,)
)
register_function("remainder", lambda lib, a, b: a % b, (3, 4), (4,))
register_function(
    "matmul", lambda lib, a, b, v: (a @ b, a @ v, v @ b, v @ v), (2, 3, 4), (4, 2), (4,)
)


def run_optimizer_case(name, lib, clip=None, **settings):
    """Six steps. `scale` gets no gradient in two of them, so its step count differs."""
    model, scale = lib.initialize_weights(make_perceptron(lib.nn)), lib.sample_tensor()
    parameters = [*model.parameters(), scale]
    optimizer, results = getattr(lib.tr.optim, name)(parameters, **settings), {}
    for step in range(6):
        optimizer.zero_grad()
        y = model(lib.sample_tensor(6, 4, requires_grad=False))
        y = y if step in (0, 3) else y * scale
        lib.F.mse_loss(y, lib.sample_tensor(6, 2, requires_grad=False)).backward()
        if clip is not None and (norm := clip(lib.nn.utils, parameters)) is not None:
            results[f"norm {step}"] = norm
        optimizer.step()
    return results | dict(model.named_parameters()) | {"scale": scale}


for name, variants in {
    "SGD": [{"momentum": 0.9}, {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}],
    "Adagrad": [{"eps": 1e-2}],
    "RMSprop": [{"alpha": 0.8, "eps": 1e-2}],
    "Adam": [{"betas": (0.7, 0.9), "eps": 1e-2}],
    "AdamW": [{"betas": (0.7, 0.9), "eps": 1e-2}],
}.items():
    register_case(f"{name}-defaults", run_optimizer_case, name)
    for settings in [{"weight_decay": 0.1}, *variants]:
        register_case(f"{name}-{'-'.join(settings)}", run_optimizer_case, name, lr=0.05, **settings)
register_case(
    "clip-norm", run_optimizer_case, "SGD", lr=0.1, clip=lambda u, ps: u.clip_grad_norm_(ps, 0.25)
)
register_case(
    "clip-norm-loose",
    run_optimizer_case,
    "SGD",
    lr=0.1,
    clip=lambda u, ps: u.clip_grad_norm_(ps, 1e3),
)
register_case(
    "clip-value", run_optimizer_case, "SGD", lr=0.1, clip=lambda u, ps: u.clip_grad_value_(ps, 0.05)
)


PROGRAMS = sorted(path.stem for path in (DIRECTORY / "programs").glob("*.py"))
SEPARATOR = "# ---- The code below is the same for PyTorch and tinyrnn.\n"


def run_program(name, lib, imports=None):
    """Run a file of programs/, with `imports` replacing the code above SEPARATOR."""
    path = DIRECTORY / "programs" / f"{name}.py"
    head, body = path.read_text(encoding="utf-8").split(SEPARATOR)
    scope = {}
    exec(imports or head, scope)
    exec(compile("\n" * (head.count("\n") + 1) + body, str(path), "exec"), scope)
    return scope["main"](lib.initialize_weights)


def write_record(results):
    """One vector for each case, since an .npz entry's overhead exceeds a small array's size."""
    shapes = {
        case: {k: v.shape for k, v in named_arrays.items()}
        for case, named_arrays in results.items()
    }
    values = {
        case: np.concatenate([*named_arrays.values()], axis=None)
        for case, named_arrays in results.items()
    }
    np.savez_compressed(RECORD_PATH, shapes=json.dumps(shapes).encode(), **values)


@functools.cache
def read_record():
    results = {}
    with np.load(RECORD_PATH) as file:
        for case, shapes in json.loads(file["shapes"].item()).items():
            chunks = np.split(
                file[case], np.cumsum([np.prod(s, dtype=int) for s in shapes.values()])
            )
            results[case] = {k: v.reshape(s) for (k, s), v in zip(shapes.items(), chunks)}
    return results
