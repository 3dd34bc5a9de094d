"""Optimizers and learning-rate schedulers, against PyTorch's."""

import copy
import io

import numpy as np
import pytest

import tinyrnn as tr
from tinyrnn import optim
from tinyrnn.optim.flat_state import flatten_state_dict
from tinyrnn_backends.compiler.tracing import trace_optimizer

torch = pytest.importorskip("torch")

CASES = [  # the arguments are positional, to check their order
    ("SGD", (0.1,)),
    ("SGD", (0.1, 0.9, 0.3, 0.01)),
    ("Adagrad", (0.1, 0.2, 0.01, 0.5, 1e-6)),
    ("RMSprop", (0.01, 0.9, 1e-6, 0.01, 0.5)),
    ("RMSprop", (0.01, 0.9, 1e-6, 0.01, 0, True)),
    ("RMSprop", (0.01, 0.9, 1e-6, 0.01, 0.5, True)),
    ("Adam", (0.1, (0.8, 0.5), 1e-6, 0.01, True)),
    ("AdamW", (0.1, (0.8, 0.5), 1e-6, 0.1, True)),
    ("Adadelta", ()),
    ("Adamax", ()),
]


def make_parameters(library, **options):
    values = np.linspace(-1, 2, 9).reshape(3, 3)
    return [library.tensor(row, requires_grad=True, **options) for row in values]


def train(optimizer, params, step_count):
    def compute_loss():
        optimizer.zero_grad(set_to_none=False)
        loss = sum((p * p * p * p + p).sum() for p in params)
        loss.backward()
        return loss

    losses = []
    for _ in range(step_count):
        losses.append(optimizer.step(compute_loss).item())
        optimizer.param_groups[0]["lr"] *= 0.9
    return losses + [value for p in params for value in p.tolist()]


def save_and_load(value):
    file = io.BytesIO()
    tr.save(value, file)
    file.seek(0)
    return tr.load(file)


def run_with_groups(library, make_optimizer, **options):
    """Train with three groups, and resume from a state_dict halfway."""
    a, b, c = params = make_parameters(library, **options)
    state_dict, values = None, []
    for _ in range(2):
        optimizer = make_optimizer([{"params": [a]}, {"params": b, "lr": 0.02, "name": "b"}])
        optimizer.add_param_group({"params": iter([c]), "weight_decay": 0.1})
        if state_dict:
            optimizer.load_state_dict(save_and_load(state_dict) if library is tr else state_dict)
        values += train(optimizer, params, 3)
        state_dict = optimizer.state_dict()
    return values, sorted(optimizer.state[a].keys() - {"step"})


@pytest.mark.parametrize(("name", "args"), CASES)
def test_optimizer_matches_pytorch(backend, name, args):
    actual = run_with_groups(tr, lambda ps: getattr(optim, name)(ps, *args), backend=backend)
    expected = run_with_groups(torch, lambda ps: getattr(torch.optim, name)(ps, *args))
    np.testing.assert_allclose(actual[0], expected[0], rtol=1e-7)
    assert actual[1] == expected[1]


@pytest.mark.parametrize(("name", "args"), CASES)
def test_optimizer_is_traceable_and_has_pytorchs_defaults(name, args):
    optimizer = getattr(optim, name)(make_parameters(tr), *args, foreach=True, maximize=False)
    record = [np.ones(3)] * (2 + len(optimizer.slots))
    program, _ = trace_optimizer(optimizer.update, 2, [record])
    assert len(program.outputs) == len(record) - 1
    actual = getattr(optim, name)(make_parameters(tr)).defaults
    assert actual.items() <= getattr(torch.optim, name)(make_parameters(torch)).defaults.items()


def test_subclass_with_its_own_step(backend):
    def define_optimizer(library):
        class Momentum(library.optim.Optimizer):
            def __init__(self, params):
                super().__init__(params, {"lr": 0.05, "mode": None, "alpha": 5})
                self.params = "a name that the subclass uses"

            @library.no_grad()
            def step(self, closure):
                with library.enable_grad():
                    loss = closure()
                for group in self.param_groups:
                    for p in group["params"]:
                        state = self.state[p]
                        state["average"] = state.get("average", 0) * 0.5 + p.grad
                        p.data -= group["lr"] * state["average"]
                return loss

        return Momentum

    actual = run_with_groups(tr, define_optimizer(tr), backend=backend)
    np.testing.assert_allclose(actual[0], run_with_groups(torch, define_optimizer(torch))[0])


def test_settings_are_attributes_of_every_group():
    a, b, c = make_parameters(tr)
    optimizer = optim.SGD([{"params": [a]}, {"params": [b], "lr": 0.5}], lr=0.1)
    with pytest.raises(AttributeError, match=r"different values of lr.*param_groups"):
        optimizer.lr *= 0.5
    optimizer.lr = 0.25
    assert [group["lr"] for group in copy.deepcopy(optimizer).param_groups] == [0.25, 0.25]
    assert "Parameter Group 1\n    dampening: 0.0\n    lr: 0.25" in repr(optimizer)
    with pytest.raises(ValueError, match="more than one"):
        optimizer.add_param_group({"params": [c, a]})
    optimizer.param_groups[1]["lr"] = -1
    with pytest.raises(ValueError, match="lr must be"):
        optimizer.step()


def test_numpy_learning_rate_keeps_float32(backend):
    p = tr.ones(2, requires_grad=True, backend=backend)
    optimizer = optim.SGD([p])
    optimizer.param_groups[0]["lr"], p.grad = np.float64(0.5), tr.ones(2)
    optimizer.step()
    assert (p.dtype, p.tolist(), optimizer.lr) == (tr.float32, [0.5, 0.5], 0.5)


def test_unsupported_options_are_errors():
    with pytest.raises(ValueError, match="negate the loss"):
        optim.Adam(make_parameters(tr), maximize=True)
    with pytest.raises(ValueError, match="negate the loss"):
        optim.Adam([{"params": make_parameters(tr), "maximize": True}])
    with pytest.raises(TypeError, match="momentum"):
        optim.Adam(make_parameters(tr), momentum=0.9)


def test_flat_state_dict_round_trips():
    flat = {"lr": 0.5, "alpha": 0.9, "eps": 0.1, "weight_decay": 0.0, "steps": [4]}
    flat["0.square_avg"] = [1.0, 2.0, 3.0]
    optimizer = optim.RMSprop(make_parameters(tr)[:1], momentum=0.5, centered=True)
    optimizer.load_state_dict({name: np.array(value) for name, value in flat.items()})
    arrays = flatten_state_dict(optimizer.state_dict())
    assert {name: array.tolist() for name, array in arrays.items()} == flat | {"momentum": 0}


SCHEDULERS = [
    ("StepLR", (3, 0.5)),
    ("MultiStepLR", ([2, 5, 5], 0.5)),
    ("ExponentialLR", (0.9,)),
    ("LambdaLR", ([lambda epoch: 1 / (1 + epoch), lambda epoch: 0.9**epoch],)),
    ("LinearLR", ()),
    ("LinearLR", (1.0, 0.0, 7)),
    ("CosineAnnealingLR", (4, 0.001)),
    ("OneCycleLR", ([1.0, 2.0], 13)),
    ("OneCycleLR", (1.0, None, 7, 2, 0.25, "linear", True, 0.8, 0.9, 10, 100, True)),
    ("ReduceLROnPlateau", ("min", 0.5, 1, 0.1, "rel", 1, 0.02)),
    ("ReduceLROnPlateau", ("max", 0.5, 0, 0.5, "abs")),
]


def make_optimizer(library, name="Adam"):
    a, b, _ = make_parameters(library)
    return getattr(library.optim, name)([{"params": [a]}, {"params": [b], "lr": 0.5}], lr=0.1)


@pytest.mark.parametrize("optimizer_name", ["SGD", "Adam"])
@pytest.mark.parametrize(("name", "args"), SCHEDULERS)
def test_scheduler_matches_pytorch_across_a_checkpoint(name, args, optimizer_name):
    def list_rates(library):
        rates, checkpoint = [], None
        for metrics in ([5, 4, 4, 3.9, 4, 6], [4, 4, 1, 2, 3, 3]):
            optimizer = make_optimizer(library, optimizer_name)
            scheduler = getattr(library.optim.lr_scheduler, name)(optimizer, *args)
            for target, state_dict in zip((optimizer, scheduler), checkpoint or ()):
                target.load_state_dict(state_dict)
            for metric in metrics:
                optimizer.step()
                scheduler.step(*[library.tensor(metric)] * (name == "ReduceLROnPlateau"))
                group = optimizer.param_groups[0]
                momentum = group["betas"][0] if "betas" in group else group["momentum"]
                rates.append([*scheduler.get_last_lr(), group["lr"], momentum])
            checkpoint = optimizer.state_dict(), scheduler.state_dict()
            checkpoint = save_and_load(checkpoint) if library is tr else checkpoint
        return rates

    np.testing.assert_allclose(list_rates(tr), list_rates(torch), atol=1e-12)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("name", "args"), SCHEDULERS[:8])
def test_explicit_epoch_and_last_epoch_match_pytorch(name, args):
    def list_rates(library):
        optimizer, cls = make_optimizer(library), getattr(library.optim.lr_scheduler, name)
        scheduler, rates = cls(optimizer, *args), []
        for epoch in (6, 0, 2):
            scheduler.step(epoch)
            rates.append(scheduler.get_last_lr())
        return [*rates, cls(optimizer, *args, last_epoch=2).get_last_lr()]

    np.testing.assert_allclose(list_rates(tr), list_rates(torch), atol=1e-12)


def test_scheduler_subclass():
    class Warmup(optim.lr_scheduler._LRScheduler):
        def get_lr(self):
            return [lr * self._step_count for lr in self.base_lrs]

    scheduler = Warmup(make_optimizer(tr))
    scheduler.step()
    assert scheduler.get_last_lr() == [0.2, 1.0]
