"""Edge cases of embeddings, dropout, losses, clipping and optimizers."""

import numpy as np
import pytest
from support import assert_close, get_weights, make_leaf

import tinyrnn as tr
from tinyrnn import nn, optim
from tinyrnn.data import DataLoader
from tinyrnn.nn import functional as F
from tinyrnn.nn.utils import clip_grad_norm_, clip_grad_value_

LOOKUPS = {
    "embedding": lambda ids, backend: nn.Embedding(3, 2).to(backend)(ids),
    "target": lambda ids, backend: F.cross_entropy(tr.ones(2, 3, backend=backend), ids),
    "one_hot": lambda ids, backend: F.one_hot(ids, 3),
}


@pytest.mark.parametrize("invalid_value", [-1, 3, 2**40])
@pytest.mark.parametrize("name", LOOKUPS)
def test_an_id_out_of_range(backend, name, invalid_value):
    with pytest.raises(IndexError, match=f"{invalid_value} is out of range"):
        LOOKUPS[name]([0, invalid_value], backend)  # host ids raise immediately
    with pytest.raises(IndexError, match="out of range"):
        LOOKUPS[name](tr.tensor([0, invalid_value], backend=backend), backend).tolist()
    assert LOOKUPS[name](tr.tensor([0, 2], backend=backend), backend).numpy().any()


@pytest.mark.parametrize("name", LOOKUPS)
def test_ids_must_be_integers(backend, name):
    for ids in ([0.0, 1.0], [True, False]):
        with pytest.raises(TypeError, match="long"):
            LOOKUPS[name](ids, backend)


def test_an_invalid_id_computed_on_the_backend_changes_no_weight(backend):
    table = nn.Embedding(3, 2).to(backend)
    snapshot, optimizer = get_weights(table), optim.Adam(table.parameters())
    with pytest.raises(IndexError):
        loss = table(tr.tensor([0, 1], backend=backend) + 2).sum()
        loss.backward()
        optimizer.step()
        loss.item()
    assert get_weights(table) == snapshot


def test_the_padding_row_is_zero_and_gets_no_gradient(backend):
    table = nn.Embedding(3, 2, padding_idx=1).to(backend)
    table([1, 2, 1, 2]).sum().backward()
    assert table.weight[1].tolist() == [0, 0]
    assert table.weight.grad.tolist() == [[0, 0], [0, 0], [2, 2]]


def test_empty_batches(backend):
    table, out = nn.Embedding(3, 2).to(backend), nn.Linear(2, 3).to(backend)
    loss = F.cross_entropy(out(nn.Dropout()(table([]))), [])
    loss.backward()
    assert loss.item() == 0
    assert not any(p.grad.numpy().any() for p in (table.weight, out.weight, out.bias))


# ---- Dropout


@pytest.mark.parametrize("dtype", [tr.float32, tr.float64])
@pytest.mark.parametrize("shape", [(), (7,), (5, 3, 67)])
def test_dropout_is_the_same_on_every_backend(backend, shape, dtype):
    def compute_dropout_gradient(name):
        tr.manual_seed(5)
        x = tr.randn(shape, dtype=dtype, requires_grad=True, backend=name)
        y = nn.Dropout(0.3)(x.T)
        y.sum().backward()
        assert_close(y, x.T * x.grad.T)
        return x.grad

    assert_close(compute_dropout_gradient(backend), compute_dropout_gradient("numpy"))


@pytest.mark.parametrize("p", [0.02, 0.5, 0.9])
def test_dropout_masks_are_statistically_independent(backend, p):
    dropout, call_count, size = nn.Dropout(p), 256, 4096
    values = np.stack([dropout(tr.ones(size, backend=backend)).numpy() for _ in range(call_count)])
    assert_close(np.unique(values), [0, 1 / (1 - p)])
    z = ((values == 0) - p) / np.sqrt(p * (1 - p))  # mean 0 and variance 1 for Bernoulli(p)

    def compute_z_score(samples):
        return abs(samples.sum()) / np.sqrt(samples.size)

    assert compute_z_score(z) < 4
    assert compute_z_score(z[1:] * z[:-1]) < 4
    assert (
        max(compute_z_score(z[:, lag:] * z[:, :-lag]) for lag in (1, 2, 3, 64, 128, 1000, 2048)) < 4
    )
    for axis in (0, 1):  # a chi-squared test of the drop rates, per element and per call
        z_scores = z.sum(axis) / np.sqrt(z.shape[axis])
        assert compute_z_score(z_scores**2 - 1) / np.sqrt(2) < 4


def test_dropout_at_boundary_probabilities(backend):
    x = make_leaf([1.0, 2.0], backend)
    assert nn.Dropout(0)(x).tolist() == nn.Dropout().eval()(x).tolist() == [1, 2]
    assert nn.Dropout(1)(x).tolist() == [0, 0]
    for invalid_value in (-0.1, 1.1, np.nan, True):
        with pytest.raises(ValueError, match="probability"):
            nn.Dropout(invalid_value)


# ---- Losses


@pytest.mark.parametrize("dtype", [tr.float32, tr.float64])
def test_extreme_logits(backend, dtype):
    x = make_leaf([1000, -1000], backend, dtype)
    loss = F.cross_entropy(x, 1)
    loss.backward()
    assert (loss.item(), x.grad.tolist()) == (2000, [1, -1])
    x.grad = None
    loss = F.binary_cross_entropy_with_logits(x, [0, 1], reduction="sum")
    loss.backward()
    assert (loss.item(), x.grad.tolist()) == (2000, [1, -1])
    assert (F.softmax(x, 0).tolist(), F.log_softmax(x, 0).tolist()) == ([1, 0], [0, -2000])


def test_a_class_masked_with_minus_infinity(backend):
    x = make_leaf([[0, -np.inf, 0]], backend)
    (F.cross_entropy(x, [0]) + F.softmax(x, 1)[0, 0]).backward()
    assert_close(x.grad, [[-0.25, 0, 0.25]], 1e-6)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_all_targets_ignored(backend, reduction):
    for targets in ([-100, -100], tr.tensor([-100, -100], backend=backend)):
        x = make_leaf([[1, 2], [np.nan, np.inf]], backend)
        loss = F.cross_entropy(x, targets, reduction=reduction)
        loss.backward()
        assert (loss.item(), x.grad.tolist()) == (0, [[0, 0], [0, 0]])


def test_the_mean_excludes_ignored_targets(backend):
    for targets in ([1, 7, 0], tr.tensor([1, 7, 0], backend=backend)):
        loss = F.cross_entropy(tr.zeros(3, 2, backend=backend), targets, ignore_index=7)
        assert (loss.dtype, loss.backend) == (tr.float32, backend)
        assert_close(loss, np.log(2), 1e-6)


def test_a_nan_logit_causes_a_nan_loss(backend):
    assert np.isnan(F.cross_entropy(tr.tensor([[0, np.nan]], backend=backend), [0]).item())


def test_losses_never_broadcast(backend):
    column, row = tr.ones(3, 1, backend=backend), tr.ones(3)
    for loss in (F.mse_loss, nn.MSELoss(), F.binary_cross_entropy_with_logits):
        with pytest.raises(ValueError, match=r"\(3, 1\).*\(3,\)"):
            loss(column, row)
        with pytest.raises(ValueError, match=r"\(3,\).*\(\)"):
            loss(row, 1)
    for targets in ([0], [[0], [0], [0]], 0):
        with pytest.raises(ValueError, match=r"\(3, 1\) need targets of shape \(3,\)"):
            F.cross_entropy(column, targets)
    with pytest.raises(ValueError, match=r"logits\.reshape\(-1, 4\)"):
        F.cross_entropy(tr.ones(1, 4, 4, backend=backend), [[1, 2, 2, 3]])
    with pytest.raises(ValueError, match="average"):
        F.cross_entropy(column, [0, 0, 0], reduction="average")


# ---- Clipping


def make_leaf_with_grad(values, backend, dtype=tr.float32):
    p = make_leaf(np.ones(np.shape(values)), backend, dtype)
    p.grad = values
    return p


@pytest.mark.parametrize(("dtype", "scale"), [(tr.float32, 1e37), (tr.float64, 1e307)])
def test_clipping_a_large_gradient_keeps_its_direction(backend, dtype, scale):
    a, b = (
        make_leaf_with_grad([3 * scale, 0], backend, dtype),
        make_leaf_with_grad(-4 * scale, backend, dtype),
    )
    assert_close(clip_grad_norm_([a, b, a], 1) / scale, 5, 1e-6)
    assert_close(a.grad, [0.6, 0], 1e-6)
    assert_close(b.grad, -0.8, 1e-6)


def test_a_gradient_whose_norm_overflows(backend):
    p = make_leaf_with_grad([3e38] * 4, backend)
    assert clip_grad_norm_(p, 1).item() == np.inf
    assert_close(p.grad, [0.5] * 4, 1e-6)


@pytest.mark.parametrize("values", [[0, 0], [0.3, 0.4], [3e-30, 4e-30], []])
def test_a_small_gradient_is_not_modified(backend, values):
    p, unused = make_leaf_with_grad(values, backend), make_leaf([1.0], backend)
    snapshot = p.grad.tolist()
    assert clip_grad_norm_([p, unused], 1).item() == pytest.approx(np.linalg.norm(values), 1e-6, 0)
    assert (p.grad.tolist(), unused.grad) == (snapshot, None)


@pytest.mark.parametrize(
    ("clip", "invalid_value"),
    [(clip_grad_norm_, np.inf), (clip_grad_norm_, np.nan), (clip_grad_value_, np.nan)],
)
def test_a_gradient_that_is_not_finite_changes_no_weight(backend, clip, invalid_value):
    finite, nonfinite = (
        make_leaf_with_grad([5.0], backend),
        make_leaf_with_grad([1, invalid_value], backend),
    )
    optimizer = optim.Adam([finite, nonfinite])
    with pytest.raises(FloatingPointError, match="not finite"):
        clip([finite, nonfinite], 1)
        optimizer.step()
        finite.tolist()
    assert (finite.tolist(), nonfinite.tolist()) == ([1], [1, 1])


def test_clip_grad_value_clamps_infinity(backend):
    p = make_leaf_with_grad([np.inf, -np.inf, 0.5], backend)
    clip_grad_value_(p, 2)
    assert p.grad.tolist() == [2, -2, 0.5]


@pytest.mark.parametrize("clip", [clip_grad_norm_, clip_grad_value_])
def test_invalid_arguments_for_clipping(backend, clip):
    layer = nn.Linear(1, 1).to(backend)
    with pytest.raises(ValueError, match="exhausted"):
        clip(iter([]), 1)
    with pytest.raises(TypeError, match=r"parameters\(\)"):
        clip(layer.named_parameters(), 1)
    for limit in (-1, np.nan):
        with pytest.raises(ValueError, match="must be >= 0"):
            clip(layer.parameters(), limit)


# ---- Optimizers

OPTIMIZERS = pytest.mark.parametrize(
    "make_optimizer",
    [lambda ps: optim.SGD(ps, 0.1, 0.9), optim.Adagrad, optim.RMSprop, optim.Adam, optim.AdamW],
    ids=["SGD", "Adagrad", "RMSprop", "Adam", "AdamW"],
)


def test_each_distinct_parameter_gets_one_update(backend):
    a, b = make_leaf_with_grad([1.0], backend), make_leaf_with_grad(1.0, backend, tr.float64)
    unused, frozen = make_leaf([1.0], backend), nn.Parameter(tr.ones(1), requires_grad=False)
    optimizer = optim.SGD(iter([a, b, a, unused, frozen]), lr=0.25)
    optimizer.step()
    optimizer.lr = np.float64(0.5)
    optimizer.step()
    assert [p.tolist() for p in (a, b, unused, frozen)] == [[0.25], 0.25, [1], [1]]
    assert (a.dtype, b.dtype) == (tr.float32, tr.float64)
    optimizer.zero_grad()
    assert (a.grad, b.grad) == (None, None)


def test_invalid_parameter_lists(backend):
    layer = nn.Linear(2, 2).to(backend)
    exhausted_iterator = layer.parameters()
    list(exhausted_iterator)
    for params, error, message in [
        ([], ValueError, "no parameters"),
        (exhausted_iterator, ValueError, "exhausted"),
        (layer, TypeError, "list of tensors"),
        (layer.parameters, TypeError, "list of tensors"),
        (layer.weight, TypeError, "list of tensors"),
        (layer.named_parameters(), TypeError, "tuple"),
        ([layer.parameters()], TypeError, "generator"),
        ([{"weights": [layer.weight]}], TypeError, "dict"),
        (nn.Sequential(layer), TypeError, "Linear"),
        ([layer.weight * 0.1], ValueError, "not a leaf"),
        (layer.state_dict().values(), ValueError, "requires_grad=False"),
    ]:
        with pytest.raises(error, match=message):
            optim.SGD(params)


@OPTIMIZERS
def test_strided_and_broadcast_gradients(backend, make_optimizer):
    def step(name):
        a, b = (make_leaf(np.arange(6).reshape(2, 3), name) for _ in range(2))
        ((a.T * np.arange(6).reshape(3, 2)).sum() + b.sum()).backward()
        clip_grad_norm_([a, b], 100)
        make_optimizer([a, b]).step()
        return tr.stack([a, b])

    assert_close(step(backend), step("numpy"), 1e-6)


EXAMPLES = np.random.default_rng(0).standard_normal((20, 2, 2))


class Model(nn.Module):
    def __init__(self):
        self.gru, self.out = nn.GRU(2, 3, num_layers=2, dropout=0.3), nn.Linear(3, 2)

    def forward(self, x):
        return self.out(self.gru(x)[0])


def train(model, optimizer, steps):
    """The step index seeds the data order and dropout, so a run can resume at any step."""
    for step in steps:
        tr.manual_seed(step)
        x = next(iter(DataLoader(EXAMPLES, batch_size=3, shuffle=True))).numpy()
        optimizer.zero_grad()
        F.mse_loss(model(x), x).backward()
        clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        optimizer.lr *= 0.99


@OPTIMIZERS
def test_resuming_is_bitwise_identical(backend, make_optimizer, tmp_path):
    model = Model().to(backend)
    optimizer = make_optimizer(model.parameters())
    train(model, optimizer, range(20))
    states = model.state_dict(), optimizer.state_dict()
    train(model, optimizer, range(20, 40))  # this must not modify `states`

    resumed_model = Model().to(backend)
    resumed_optimizer = make_optimizer(resumed_model.parameters())
    for target, state in zip((resumed_model, resumed_optimizer), states):
        tr.save(state, tmp_path / "state.npz")
        target.load_state_dict(tr.load(tmp_path / "state.npz"))
    train(resumed_model, resumed_optimizer, range(20, 40))
    assert get_weights(resumed_model) == get_weights(model)


@OPTIMIZERS
def test_optimizer_state_is_converted_with_the_model(backend, make_optimizer):
    def train_across_backends(first_backend, second_backend):
        tr.manual_seed(0)
        model = Model()
        optimizer = make_optimizer(model.parameters())
        train(model.to(first_backend), optimizer, range(3))
        train(model.to(second_backend), optimizer, range(3, 6))
        train(model.to(first_backend).double(), optimizer, range(6, 8))
        assert (model.backend, model.out.weight.dtype) == (first_backend, tr.float64)
        return model.out.weight.float()

    assert_close(train_across_backends(backend, "numpy"), train_across_backends("numpy", "numpy"))


def test_the_state_of_another_optimizer_is_rejected_atomically(backend):
    p = make_leaf_with_grad([1.0, 2.0], backend)
    adam = optim.Adam([p], lr=0.5)
    for other in (optim.RMSprop([p]), optim.Adam([make_leaf([1.0], backend)])):
        with pytest.raises(ValueError, match="not the state of a"):
            adam.load_state_dict(other.state_dict())
    assert adam.lr == 0.5
