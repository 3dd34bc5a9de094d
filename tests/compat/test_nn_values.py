"""Each name of nn and its submodules against PyTorch: values, dtypes, shapes and gradients."""

import re

import numpy as np
import pytest
from nn_comparison import compare_with_pytorch, torch

import tinyrnn as tr
from tinyrnn import nn
from tinyrnn.nn import functional as F

POINTS = "leaf([[-30.0, -6, -3, -1, -1e-9, 0], [0.3, 1, 2.5, 3.5, 6, 30]])"
ACTIVATIONS = {  # a module, its function, and arguments that both take
    "Tanh": ("tanh", ""),
    "Sigmoid": ("sigmoid", ""),
    "Softsign": ("softsign", ""),
    "LogSigmoid": ("logsigmoid", ""),
    "ReLU": ("relu", "inplace=True"),
    "ReLU6": ("relu6", "inplace=True"),
    "SELU": ("selu", "inplace=True"),
    "SiLU": ("silu", "inplace=True"),
    "Hardsigmoid": ("hardsigmoid", "inplace=True"),
    "LeakyReLU": ("leaky_relu", "0.2, True"),
    "ELU": ("elu", "0.5, True"),
    "Hardtanh": ("hardtanh", "-3.0, 2.0, True"),
    "Softplus": ("softplus", "2, 4"),
    "GELU": ("gelu", "approximate='tanh'"),
    "GLU": ("glu", "0"),
}
ELEMENTWISE_LOSSES = {
    "MSELoss": ("mse_loss", "size_average=False"),
    "L1Loss": ("l1_loss", "reduce=False"),
    "SmoothL1Loss": ("smooth_l1_loss", "beta=0.3"),
    "HuberLoss": ("huber_loss", "delta=0.3"),
    "KLDivLoss": ("kl_div", "reduction='batchmean', log_target=True"),
    "BCELoss": ("binary_cross_entropy", "constant([1.0, 2, 3]), True"),
    "BCEWithLogitsLoss": (
        "binary_cross_entropy_with_logits",
        "constant([1.0, 2, 3]), pos_weight=constant([4.0, 0.5, 1])",
    ),
}
REDUCTIONS = ["", "reduction='sum'", "reduction='none'"]
WEIGHT = "constant([1.0, 2, 0.5])"
LOG_PROBS, CTC_TARGETS = (
    "randn(6, 4, 4).log_softmax(2)",
    "[[1, 1, 2], [3, 0, 0], [2, 3, 1], [1, 0, 0]]",
)

CASES = [
    *(
        case
        for module, (function, arguments) in ACTIVATIONS.items()
        for options in dict.fromkeys(["", arguments])
        for case in (
            f"(m := nn.{module}({options}))(x := {POINTS} * 1), x, m",
            f"F.{function}(x := {POINTS} * 1, {options}), x",
        )
    ),
    *(
        case
        for module, (function, arguments) in ELEMENTWISE_LOSSES.items()
        for options in (*REDUCTIONS, arguments)
        for case in (
            f"(m := nn.{module}({options}))(rand(2, 3), rand(2, 3)), m, m.state_dict()",
            f"F.{function}(rand(2, 3), rand(2, 3), {options})",
        )
    ),
    *(
        case
        for module, function in (("NLLLoss", "nll_loss"), ("CrossEntropyLoss", "cross_entropy"))
        for reduction in (*REDUCTIONS, "size_average=False")
        for case in (
            f"nn.{module}({reduction})(randn(4, 3), constant([0, -100, 2, 2]))",
            f"nn.{module}({WEIGHT}, ignore_index=1, {reduction})(randn(6, 3), ids(3, 6))",
            f"F.{function}(randn(3), constant(2), {reduction})",
            f"F.{function}(randn(2, 3, 4), ids(3, 2, 4), {reduction})",
            f"F.{function}(randn(2, 3, 4, 5), ids(3, 2, 4, 5), {WEIGHT}, {reduction})",
        )
    ),
    *(
        f"nn.CrossEntropyLoss({weight}, label_smoothing={smoothing}, {reduction})({arguments})"
        for weight, smoothing in (("None", 0), ("None", 0.2), (WEIGHT, 0.2))
        for reduction in REDUCTIONS
        for arguments in ("randn(4, 3), constant([0, -100, 2, 1])", "randn(4, 3), rand(4, 3)")
    ),
    *(
        f"nn.CTCLoss({reduction})({LOG_PROBS}, constant({CTC_TARGETS}), [6, 3, 4, 2], [3, 1, 3, 0])"
        for reduction in REDUCTIONS
    ),
    f"F.ctc_loss({LOG_PROBS}, constant([0, 0, 1, 2, 2]), [2, 6, 5, 1], [2, 1, 1, 1], 3, "
    "'none', True)",
    "F.ctc_loss(randn(5, 3).log_softmax(1), constant([1, 2]), constant(4), constant(2))",
    "F.cross_entropy(randn(3), rand(3))",
    "F.nll_loss(leaf([[0.0, -np.inf], [-np.inf, -np.inf]]), constant([0, -100]))",
    "F.binary_cross_entropy(leaf([0.0, 0, 1, 1]), constant([0.0, 1, 0, 1]), reduction='none')",
    "F.kl_div(randn(2, 2), constant([[0.0, 1], [0.5, 0.5]]), reduction='sum')",
    "F.smooth_l1_loss(randn(4), randn(4), beta=0)",
    "F.gelu(leaf(np.linspace(-16, 16, 999)))",
    "F.softmax(randn(2, 3), 0), F.log_softmax(randn(2, 3), dim=-1, dtype=torch.float64)",
    "nn.Softmax(0)(randn(2, 3)), (m := nn.LogSoftmax(dim=1))(randn(2, 3)), m",
    "(m := prepare(nn.PReLU(3)))(randn(2, 3, 4)), m, F.prelu(randn(3), randn(1)), "
    "nn.PReLU().weight[0] > 0",
    "F.linear(randn(2, 3), randn(4, 3), randn(4)), F.one_hot(ids(3, 2, 2), 4)",
    "F.layer_norm(randn(2, 3), (3,), randn(3))",
    "F.embedding(ids(3, 2, 5), randn(3, 2), -1, None, 2, False, False)",
    "F.normalize(randn(2, 3)), F.normalize(randn(2, 3), 1, 0), F.normalize(constant([[0.0]]))",
    "F.cosine_similarity(randn(2, 3), randn(3)), F.cosine_similarity(randn(3), randn(1), 0)",
    "F.pad(randn(2, 3), (1, 2)), F.pad(randn(2, 3), (-1, 2, 1, -1), value=7)",
    "F.pad(ids(3, 2, 3), (0, 0, 1, 0), 'constant', 5), F.pad(ids(2, 3) > 0, (1, 1))",
    *(f"F.pad(randn(1, 2, 4), (2, 1), '{mode}')" for mode in ("reflect", "replicate", "circular")),
    "F.dropout(x := randn(3) * 1, 1.0, True, True), x, F.dropout(x, training=False) is x",
    "(m := nn.Dropout(1.0, True))(x := randn(3) * 1), x, m",
    "F.dropout1d(randn(2, 3), 1.0), F.dropout2d(randn(1, 2, 3, 4), 0.5, False)",
    "(m := nn.Dropout1d().eval())(randn(2, 3)), m, nn.Dropout2d(1.0)(randn(1, 2, 3))",
    "(m := nn.Identity(3, a=4))(randn(2)), m, (m := nn.Flatten())(randn(2, 3, 4)), m",
    "(m := prepare(nn.Linear(2, 3, bias=False)))(input=randn(2)), m",
    "(m := prepare(nn.LayerNorm(3, bias=False)))(randn(2, 3)), m",
    "(m := nn.LayerNorm(3, elementwise_affine=False))(randn(2, 3)), m, m.state_dict()",
    "(m := prepare(nn.Embedding(4, 2, padding_idx=0)))(input=ids(4, 9)), m",
    "(m := nn.Embedding.from_pretrained(randn(4, 2), padding_idx=1))(ids(4, 9)), m, m.weight",
    "nn.Embedding.from_pretrained(constant([[1.0]]), freeze=False).weight",
    "(m := prepare(nn.DataParallel(nn.Linear(2, 3))))(randn(2)), m, m.state_dict()",
    "F.batch_norm(randn(4, 2), a := constant([0.0, 1]), b := constant([1.0, 2]), "
    "training=True), a, b",
    *(
        f"(m := prepare(nn.BatchNorm1d(3, {options})))(randn(4, 3)), m(randn(2, 3, 2)), "
        "m.eval()(randn(1, 3, 2)), m.state_dict(), m"
        for options in ("", "momentum=None", "affine=False", "track_running_stats=False")
    ),
    "(m := prepare(nn.BatchNorm1d(2)))(randn(3, 2)).data, m.reset_parameters(), m.state_dict()",
    # Recurrent layers
    "(m := prepare(nn.RNNCell(2, 3, False, 'relu')))(input=randn(4, 2), hx=randn(4, 3)), m, m.bias",
    "(m := prepare(nn.GRUCell(2, 3)))(randn(2), hx=randn(3)), m",
    "(m := prepare(nn.LSTMCell(2, 3)))(randn(4, 2), hx=None), m",
    "(m := prepare(nn.RNN(2, 3, 2, 'relu')))(randn(3, 2)), m, m.nonlinearity, list(m.children())",
    "(m := prepare(nn.GRU(2, 3, bias=False)))(input=randn(3, 2, 2), hx=randn(1, 2, 3)), m, m.bias",
    "(m := prepare(nn.LSTM(2, 3, 2, True, True, 0.5, True))).all_weights, m._all_weights, m",
    "(m := prepare(nn.LSTM(2, 3, proj_size=0))).flatten_parameters(), list(m._parameters)",
    "(m := prepare(nn.LSTM(2, 4, 2, bidirectional=True, proj_size=3)))(randn(3, 2, 2)), m",
    "prepare(nn.LSTM(2, 4, proj_size=3))(randn(3, 2), (randn(1, 3), randn(1, 4)))",
    # Packed sequences
    "rnn.pack_padded_sequence(randn(5, 3, 2), [4, 2, 2])",
    "rnn.pack_padded_sequence(ids(9, 3, 4), constant([2, 4, 1]).cpu(), True, False)[:2]",
    "rnn.pad_packed_sequence(rnn.pack_padded_sequence(randn(5, 3), [2, 4, 2], False, False))",
    "rnn.pad_packed_sequence(rnn.pack_sequence([ids(9, 3), ids(9, 1)]), True, -1, 5)",
    "rnn.pad_packed_sequence(rnn.PackedSequence(randn(5, 2), torch.tensor([2, 2, 1])))",
    "rnn.unpack_sequence(rnn.pack_sequence([randn(1, 2), randn(3, 2), randn(2, 2)], False))",
    "rnn.unpad_sequence(randn(3, 2) * 1, torch.tensor([1, 3]))",
    "rnn.pad_sequence([randn(1, 2), randn(3, 2)]), rnn.pad_sequence([ids(9, 2), ids(9, "
    "1)], True, 7)",
    "rnn.pad_sequence([randn(1), randn(3), randn(0)], padding_value=-1, padding_side='left')",
    *(
        f"(y := prepare(nn.{layer})(rnn.pack_padded_sequence(randn(3, 5, 2), {lengths}, "
        "True, False),"
        f" {state}))[1], rnn.pad_packed_sequence(y[0], True, {value}), y[0]"
        for layer, state in (
            ("GRU(2, 3, 2, batch_first=True, bidirectional=True)", "randn(4, 3, 3)"),
            ("LSTM(2, 3)", "None"),
            ("LSTM(2, 3, proj_size=2, bidirectional=True)", "(randn(2, 3, 2), randn(2, 3, 3))"),
        )
        for lengths, value in (([2, 4, 1], 0), ([1, 5, 5], -1), ([3, 3, 3], 0))
    ),
    "prepare(nn.GRU(2, 3))((p := rnn.pack_sequence([ids(4, 1), ids(4, 3), ids(4, 2)], False))"
    "._replace(data=prepare(nn.Embedding(4, 2))(p.data)))",
    "(p := rnn.pack_sequence([randn(2), randn(1)])).data.mul_(2), "
    "rnn.pad_packed_sequence(p.double())",
    "rnn.pack_padded_sequence(x := randn(2, 2) * 1, [2, 1]), x.mul_(0)",
    # Containers
    "(m := prepare(nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, "
    "1))))(randn(2)), m, m[1:]",
    "(m := nn.ModuleList([nn.Tanh(), nn.Tanh(), nn.ReLU()])), m[1:], m[-1], len(m), m + m",
    "(m := prepare(nn.ModuleDict({'a': nn.Linear(1, 2)}))), m['a'].weight, "
    "list(m.items()), 'b' in m",
    "list(m := prepare(nn.ParameterList([nn.Parameter(torch.ones(2)), torch.ones(3)]))), "
    "m.state_dict()",
    "(m := prepare(nn.ParameterDict({'a': nn.Parameter(torch.ones(2))})))['a'], m.get('b'), len(m)",
    "nn.Module(), isinstance(nn.GRU(1, 1), nn.RNNBase)",
    "isinstance(nn.GRUCell(1, 1), nn.RNNCellBase)",
    "repr(nn.parameter.Parameter(torch.ones(1))).splitlines()[0]",
    # Initializers that draw nothing
    "init.zeros_(randn(2)), init.ones_(randn(2)), init.constant_((x := randn(4))[1:3], 5).data, x",
    "init.eye_(randn(2, 3)), init.eye(randn(3, 2)), init.constant((x := randn(2)).data, 3), x",
    "[init.calculate_gain(name, 0.2) for name in ('linear', 'tanh', 'relu', 'leaky_relu', 'selu')]",
    "init._calculate_fan_in_and_fan_out(randn(2, 3, 4))",
    # Clipping
    *(
        f"((x := randn(5)).exp().sum() * (y := randn(2)).sum()).backward(), nn.utils.{call}"
        for call in (
            "clip_grad_norm_([x, y], 0.1, norm_type=1)",
            "clip_grad_norm_([x, y], 0.1, 3.5)",
            "clip_grad_norm_([x, y], 0.1, 'inf')",
            "clip_grad_norm([x, y], 0.1)",
            "clip_grad_value_([x, y], 0.1, foreach=None)",
        )
    ),
    "((x := randn(2)) * 0).sum().backward(), nn.utils.clip_grad_norm_(x, 1, np.inf)",
]

RANDOM_INITIALIZERS = {
    "uniform": {"a": -1, "b": 3},
    "normal": {"mean": 1, "std": 2},
    "trunc_normal": {"mean": 1, "std": 2, "a": 0, "b": 5},
    "xavier_uniform": {"gain": 2},
    "xavier_normal": {"gain": 2},
    "kaiming_uniform": {"a": 2, "mode": "fan_out"},
    "kaiming_normal": {"nonlinearity": "tanh"},
    "orthogonal": {"gain": 2},
    "sparse": {"sparsity": 0.3, "std": 1},
}


# For these, PyTorch's float64 gradient uses constants that are rounded to float32.
FLOAT32_ONLY = re.compile(r"(?i)selu|hardsigmoid|binary_cross_entropy\(leaf")


@pytest.mark.parametrize(
    ("case", "dtype"),
    [(case, "float32") for case in CASES]
    + [(case, "float64") for case in CASES if not FLOAT32_ONLY.search(case)],
)
def test_result_matches_pytorch(case, dtype, backend):
    compare_with_pytorch(case, backend, dtype)


@pytest.mark.parametrize("name", RANDOM_INITIALIZERS)
def test_initializer_has_pytorchs_distribution(name, backend):
    torch.manual_seed(0)
    options, weight = RANDOM_INITIALIZERS[name], nn.Linear(400, 100, device=backend).weight
    initialize = getattr(nn.init, f"{name}_")
    assert initialize(weight, **options) is weight
    assert (weight.is_leaf, weight.dtype, weight.backend) == (True, tr.float32, backend)
    assert getattr(nn.init, name, initialize) is initialize
    expected = getattr(torch.nn.init, f"{name}_")(torch.empty(100, 400), **options).numpy()
    quantiles = np.linspace(0.05, 0.95, 10)
    difference = np.quantile(weight.numpy(), quantiles) - np.quantile(expected, quantiles)
    assert abs(difference).max() < 0.06 * expected.std()


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_orthogonal_has_equal_singular_values(shape):
    weight = nn.init.orthogonal_(tr.zeros(shape), 2)
    assert pytest.approx([2, 2, 2]) == np.linalg.svd(weight.numpy()).S


@pytest.mark.parametrize("dropout", [F.dropout1d, F.dropout2d])
def test_channel_dropout_zeroes_whole_channels(dropout, backend):
    y = dropout(tr.ones(30, 30, 4, backend=backend), 0.75).numpy()
    assert (y == y[..., :1]).all()
    assert set(y.flat) == {0, 4}
    assert y.mean() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("shape", [(2,), (2, 3), (2, 3, 4), (2, 3, 4, 5)])
def test_implicit_softmax_dim_matches_pytorch(shape, backend):
    with pytest.warns(UserWarning, match="no dim") as warnings:
        case = f"F.softmax(randn(*{shape})), nn.LogSoftmax()(randn(*{shape}))"
        compare_with_pytorch(case, backend)
    assert [warning.filename for warning in warnings] == ["<string>"] * 2


def test_every_exported_name_has_a_case():
    tested_names = set(re.findall(r"\b(?=(\w+\.\w+))", " ".join(CASES)))
    tested_names |= {f"init.{name}{suffix}" for name in RANDOM_INITIALIZERS for suffix in ("", "_")}
    modules = {"nn": nn, "F": F, "init": nn.init, "utils": nn.utils, "rnn": nn.utils.rnn}
    exported_names = {f"{key}.{name}" for key, module in modules.items() for name in module.__all__}
    submodules = {"nn.functional", "nn.init", "utils.rnn"}
    assert exported_names - tested_names - submodules == {
        "nn.Cell",
        "nn.Recurrent",
        "nn.TextbookGRUCell",
    }


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("F.cross_entropy(ones(2, 3, 3), ones(2, 3).long())", ValueError, r"reshape\(-1, 3\)"),
        ("F.nll_loss(ones(2, 3, 4), ones(2, 3).long())", ValueError, r"reshape\(-1, 4\)"),
        ("F.cross_entropy(ones(2, 3, 4), ones(2, 3, 4))", ValueError, "movedim"),
        ("F.nll_loss(ones(1, 3), [3])", IndexError, "target 3"),
        ("F.nll_loss(ones(1, 3), [0], ones(2))", ValueError, "weight"),
        ("F.nll_loss(ones(1, 3), [0], reduction='max')", ValueError, "reduction"),
        ("F.cross_entropy(ones(1, 3), [0], label_smoothing=2)", ValueError, "label_smoothing"),
        ("F.l1_loss(ones(2, 1), ones(2))", ValueError, "broadcasting"),
        ("F.binary_cross_entropy(ones(2) * 2, ones(2))", ValueError, "with_logits"),
        ("F.binary_cross_entropy(ones(2), ones(2), ones(2, 1))", ValueError, "broadcast"),
        ("F.ctc_loss(ones(2, 1, 3), [[1]], [3], [1])", ValueError, "input_lengths"),
        ("F.ctc_loss(ones(2, 1, 3), [[3]], [2], [1])", IndexError, "0 to 2"),
        ("F.embedding([0], ones(2, 2), max_norm=1)", TypeError, "max_norm"),
        ("F.pad(ones(1, 2), (2, 0), 'reflect')", ValueError, "too large"),
        ("nn.BatchNorm1d(2)(ones(1, 2))", ValueError, "more than 1"),
        ("nn.DataParallel(nn.Tanh(), [0, 1])", ValueError, "one device"),
        ("nn.GRU(2, 3, proj_size=2)", TypeError, "proj_size"),
        ("nn.LSTM(2, 3, proj_size=3)", ValueError, "proj_size"),
        ("nn.GRU(1, 1)(ones(1, 1), ones(1, 1), hx=ones(1, 1))", TypeError, "only one"),
        ("nn.Linear(1, 1).to(tr.int64)", TypeError, "float32"),
        ("nn.Linear(1, 1).parameter", AttributeError, "nearest name is 'parameters'"),
        ("nn.GRU(1, 1).weight_hh_l1", AttributeError, "nearest name is 'weight_hh_l0'"),
        ("nn.Linear(1, 1).register_buffer('bias2', 1)", TypeError, "a tensor"),
        ("nn.Linear(1, 1).add_module('weight', nn.Tanh())", KeyError, "already exists"),
        ("nn.init.xavier_uniform_(ones(2))", ValueError, "matrix"),
        ("rnn.pack_padded_sequence(ones(2, 2), [1, 2])", RuntimeError, "enforce_sorted"),
        ("rnn.pack_padded_sequence(ones(2, 2), [3, 1])", ValueError, "1 to 2"),
        ("rnn.pad_packed_sequence(rnn.pack_sequence([ones(2)]), total_length=1)", ValueError, "2"),
        ("rnn.pad_sequence([ones(2, 1), ones(2, 2)])", ValueError, "first dimension"),
    ],
)
def test_invalid_argument_raises(expression, error, message):
    with pytest.raises(error, match=message):
        eval(expression, {"tr": tr, "nn": nn, "F": F, "rnn": nn.utils.rnn, "ones": tr.ones})
