import numpy as np
from solution import (
    choose,
    clip,
    generate,
    learn_to_write,
    make_windows,
    sequence_loss,
    train_epoch,
)

from tinyrnn.teach import compare, generator, points

T, B, V, H = 4, 3, 7, 5
TRAINING_RESULTS = ("weights", "h", "losses")


def sample_weights(random, scale=0.6):
    shapes = {"W_xh": (V, H), "W_hh": (H, H), "b_h": (H,), "W_hy": (H, V), "b_y": (V,)}
    return {name: random.normal(0, scale, shape) for name, shape in shapes.items()}


def check_training(lengths, max_norm):
    """Train on random windows of these lengths, from a state that is not zero."""
    random = generator()
    windows = [tuple(random.integers(V, size=(2, length, B))) for length in lengths]
    weights, h0 = sample_weights(random), random.normal(size=(B, H))
    compare(
        train_epoch, weights, windows, h0, 0.3, max_norm, names=TRAINING_RESULTS, tolerance=1e-5
    )


@points(2)
def test_windows():
    """Part 1: windows that fit exactly"""
    compare(make_windows, generator().permutation(2 * T * B + 1), B, T)


@points(1)
def test_short_window():
    """Part 1: a short last window, and characters left over"""
    random = generator()
    compare(make_windows, random.permutation(33), B, T)
    ### BEGIN HIDDEN TESTS
    for count, batch_size, steps in [(29, 3, 4), (12, 1, 5), (11, 5, 7), (9, 2, 1)]:
        compare(make_windows, random.permutation(count), batch_size, steps)
    ### END HIDDEN TESTS


@points(2)
def test_loss():
    """Part 2: the loss and its gradient"""
    random = generator()
    logits, targets = random.normal(size=(T, B, V)), random.integers(V, size=(T, B))
    compare(sequence_loss, logits, targets, names=("loss", "d_logits"))


@points(2)
def test_clip():
    """Part 3: gradients that are too large, and ones that are not"""
    random = generator()
    for scale in (3, 0.01):
        compare(clip, sample_weights(random, scale), 2.5, names=("gradients", "norm"))


@points(2)
def test_one_window():
    """Part 4: one window"""
    check_training([T], max_norm=100.0)


@points(2)
def test_three_windows():
    """Part 4: the state is carried from window to window, and gradients are not"""
    check_training([T, T, 2], max_norm=100.0)


@points(1)
def test_training_clips():
    """Part 4: gradients are clipped before the step"""
    check_training([T], max_norm=0.2)
    ### BEGIN HIDDEN TESTS
    check_training([6, 6, 6, 1], max_norm=0.4)
    ### END HIDDEN TESTS


@points(2)
def test_choose():
    """Part 5: drawing at three temperatures"""
    random = generator()
    for temperature in (0.5, 1.0, 2.5):
        compare(choose, random.normal(0, 2, (100, V)), random.random(100), temperature)


@points(1)
def test_greedy():
    """Part 5: a temperature of 0"""
    random = generator()
    compare(choose, random.normal(size=(20, V)), random.random(20), 0)


@points(3)
def test_generate():
    """Part 6: continuing prompts"""
    random = generator()
    prompt, h0 = random.integers(V, size=(2, 30)), random.normal(0, 2, (30, H))
    compare(generate, sample_weights(random, 1), prompt, h0, random.random((6, 30)), 0.7)


### BEGIN HIDDEN TESTS
@points(1)
def test_large_logits():
    """Part 2: logits in the thousands"""
    random = generator()
    logits, targets = random.normal(0, 1000, (6, 2, 9)), random.integers(9, size=(6, 2))
    compare(sequence_loss, logits, targets, names=("loss", "d_logits"))


@points(1)
def test_clip_edges():
    """Part 3: too large only together, all zero, and a small limit"""
    random = generator()
    units = {name: g / np.linalg.norm(g) for name, g in sample_weights(random).items()}
    zeros = {"a": np.zeros((2, 3)), "b": np.zeros(4)}
    for gradients, max_norm in [(units, 1.5), (zeros, 1.5), (sample_weights(random, 0.05), 0.1)]:
        compare(clip, gradients, max_norm, names=("gradients", "norm"), tolerance=1e-5)


@points(1)
def test_choose_edges():
    """Part 5: a low temperature, and a uniform of 0 with an impossible first id"""
    random = generator()
    compare(choose, random.normal(0, 5, (40, V)), random.random(40), 0.001)
    logits = random.normal(size=(B, V))
    logits[:, 0] = -1e4
    compare(choose, logits, np.zeros(B), 1.0)


@points(2)
def test_generate_other_prompts():
    """Part 6: a prompt of one character, and a long one continued greedily"""
    random = generator()
    for length, rows, temperature in [(1, 20, 1.5), (9, 20, 0), (3, 1, 1.0)]:
        prompt, h0 = random.integers(V, size=(length, rows)), random.normal(size=(rows, H))
        uniforms = random.random((8, rows))
        compare(generate, sample_weights(random, 1), prompt, h0, uniforms, temperature)


### END HIDDEN TESTS


@points(0, seconds=30)
def test_it_learns():
    """All together: the model learns more than how common each character is"""
    history, baseline, _ = learn_to_write(2)
    threshold = min(history[0], baseline - 0.3)
    assert history[1] < threshold, f"Epoch 2 has loss {history[1]:.2f}, not below {threshold:.2f}."
