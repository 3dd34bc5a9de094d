"""Random functions and distributions against PyTorch. Samples are compared by distribution."""

import numpy as np
import pytest

import tinyrnn as tr

torch = pytest.importorskip("torch")

SAMPLE_COUNT = 4000
SAMPLERS = [  # N is the sample count, x has N zeros, and `weights` has 4 elements
    "T.rand(N, device=device)",
    "T.rand(size=(N, 2), dtype=T.double)",
    "T.randn(N, generator=T.Generator().manual_seed(1))",
    "T.randint(5, (N,))",
    "T.randint(-2, 3, size=(N,), dtype=T.float)",
    "T.randint(low=1, high=3, size=[N])",
    "T.randperm(N)",
    "T.rand_like(x)",
    "T.randn_like(x.double())",
    "T.randint_like(x, 2, 6)",
    "T.normal(1, 2, (N,))",
    "T.normal(x[:, None] + weights, 0.5)",
    "T.normal(mean=1.0, std=x + 3)",
    "T.bernoulli(x[:, None] + weights / 5)",
    "x.bernoulli(0.2)",
    "T.multinomial(weights, N, True)",
    "weights.expand(N, 4).multinomial(1)",
    "T.multinomial(weights.expand(N, 4), 3)",
    "x.uniform_(-2, 1)",
    "x.data.normal_(mean=1, std=3)",
    "x.exponential_(2)",
    "x.bernoulli_(0.8)",
    "x.bool().bernoulli_(x + 0.1)",
    "x.random_(4)",
    "x.long().random_(2, 5)",
    "x.byte().random_()",
    "D.Categorical(weights).sample((N,))",
    "D.Categorical(logits=T.stack([weights, -weights])).sample((N, 1))",
    "D.Categorical(weights.expand(N, 4)).sample()",
    "D.Bernoulli(weights / 5).sample((N,))",
    "D.Bernoulli(logits=x + 1).sample()",
    "D.Normal(weights, 2).sample((N,))",
    "D.Normal(0, 1).rsample((N,))",
]


def evaluate(library, expression, device):
    weights = library.tensor([1.0, 0.0, 5.0, 2.0], device=device)
    names = {"T": library, "D": library.distributions, "N": SAMPLE_COUNT, "device": device}
    names |= {"weights": weights, "x": library.zeros(SAMPLE_COUNT, device=device)}
    return eval(expression, names)


@pytest.mark.parametrize("expression", SAMPLERS)
def test_samples_have_the_distribution_of_pytorch(expression, backend):
    torch.manual_seed(0)
    expected = evaluate(torch, expression, "cpu").numpy()
    actual = evaluate(tr, expression, backend).numpy()
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    for a, b in zip(*(np.sort(x.reshape(SAMPLE_COUNT, -1).T) for x in (actual, expected))):
        points = np.concatenate([a, b])
        distance = abs(a.searchsorted(points, "right") - b.searchsorted(points, "right")).max()
        assert distance < 2.2 * (2 * SAMPLE_COUNT) ** 0.5  # Kolmogorov-Smirnov, at p = 0.0001

    tr.manual_seed(0)  # one seed gives one run on every backend
    np.testing.assert_allclose(evaluate(tr, expression, "numpy").numpy(), actual, 1e-6, 1e-6)


def test_multinomial_never_draws_a_zero_weight_or_repeats_an_index(backend):
    weights = tr.tensor([0, 1e-30, 0, 3e-30, 0], device=backend).expand(500, 5)
    assert tr.multinomial(weights, 4, replacement=True).unique().tolist() == [1, 3]
    assert tr.multinomial(weights, 2).sort().values.tolist() == [[1, 3]] * 500


def test_a_generator_is_independent_of_the_default_one():
    assert tr.manual_seed(5) is tr.default_generator
    expected = tr.rand(3)
    tr.manual_seed(5)
    assert tr.equal(tr.rand(3, generator=tr.Generator().manual_seed(5)), expected)
    assert tr.equal(tr.rand(3), expected)
    assert tr.initial_seed() == 5
    assert tr.seed() == tr.initial_seed() != 5
    assert tr.manual_seed(-1).initial_seed() == torch.Generator().manual_seed(-1).initial_seed()


def test_the_generator_state_can_be_restored():
    state, expected = tr.get_rng_state(), tr.randn(3)
    tr.set_rng_state(state)
    assert state.dtype == tr.uint8
    assert tr.equal(tr.randn(3), expected)


@pytest.mark.parametrize(
    "constructor",
    [
        "Categorical(p)",
        "Categorical(logits=p)",
        "Categorical(logits=p.masked_fill(p > 0.8, -1e30))",
        "Bernoulli(p)",
        "Bernoulli(logits=p * 9 - 4)",
        "Normal(p, p[0] * 2)",
        "Normal(0.5, p)",
    ],
)
def test_log_prob_and_entropy_match_pytorch(constructor, backend):
    def compute(library, device):
        p = library.tensor([[0.2, 0.9, 0.4], [0.7, 0.1, 0.3]], device=device, requires_grad=True)
        distribution = eval(f"D.{constructor}", {"D": library.distributions, "p": p})
        value = library.tensor([0.0, 1.0] if "Cat" in constructor else [0.0, 1.0, 1.0]).to(device)
        names = {"C": "probs mode", "B": "probs logits mean stddev", "N": "mean stddev variance"}
        results = [distribution.log_prob(value), distribution.entropy()]
        (results[0].sum() + 2 * results[1].sum()).backward()
        assert not distribution.sample().requires_grad
        results += [p.grad, *(getattr(distribution, n) for n in names[constructor[0]].split())]
        return [result.detach().numpy() for result in results]

    for actual, expected in zip(compute(tr, backend), compute(torch, "cpu"), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-6, strict=True)


def test_rsample_passes_gradients():
    loc, scale = tr.zeros(3, requires_grad=True), tr.ones(3, requires_grad=True)
    sample = tr.distributions.Normal(loc, scale).rsample()
    sample.sum().backward()
    assert loc.grad.tolist() == [1, 1, 1]
    assert tr.equal(scale.grad, sample)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("T.multinomial(-weights, 1)", "weights must"),
        ("T.multinomial(weights * T.nan, 1)", "weights must"),
        ("T.multinomial(x, 1)", "not all 0"),
        ("T.multinomial(weights, 5)", "replacement=True"),
        ("T.bernoulli(weights)", "from 0 to 1"),
        ("T.randint(0, 5)", "size"),
        ("T.rand(2, dtype=T.long)", "float32"),
        ("x.long().normal_()", "float32"),
        ("D.Categorical(weights - 1)", "probs must"),
        ("D.Categorical(weights, weights)", "exactly one"),
        ("D.Categorical(weights).log_prob(T.tensor(4))", "out of range"),
        ("D.Bernoulli(weights)", "from 0 to 1"),
        ("D.Normal(0, weights)", "scale > 0"),
    ],
)
def test_rejects_what_pytorch_rejects(expression, message):
    for library, device, pattern in ((torch, "cpu", None), (tr, "numpy", message)):
        with pytest.raises((RuntimeError, TypeError, ValueError, IndexError), match=pattern):
            evaluate(library, expression, device)
