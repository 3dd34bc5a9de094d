import numpy as np
from solution import (
    accuracy,
    bidirectional,
    final_states,
    learn_to_tag,
    pad,
    reverse,
    run_rnn,
    tagging_loss,
)

from tinyrnn.teach import compare, generator, points

# Every array is random from end to end, so its padding holds arbitrary values.
T, B, D, H, C = 6, 4, 3, 5, 7
LENGTHS = np.array([3, 6, 1, 4])


def sample_weights(random):
    shapes = {"W_xh": (D, H), "W_hh": (H, H), "b": (H,)}
    return {name: random.normal(0, 0.6, shape) for name, shape in shapes.items()}


def check_pad(lengths, value):
    random = generator()
    sequences = [random.integers(5, size=length).tolist() for length in lengths]
    batch, actual_lengths = compare(pad, sequences, value, names=("batch", "lengths"))
    assert np.asarray(batch).dtype.kind == "i", "The batch must hold integers, to be ids."
    assert np.asarray(actual_lengths).dtype.kind == "i", "The lengths must be integers."


def check_rnn(lengths):
    random, rows = generator(), len(lengths)
    x, h0 = random.normal(size=(T, rows, D)), random.normal(size=(rows, H))
    compare(run_rnn, x, lengths, h0, sample_weights(random))


def check_final_states(lengths):
    random, rows = generator(), len(lengths)
    compare(final_states, random.normal(size=(T, rows, H)), lengths, random.normal(size=(rows, H)))


def check_bidirectional(lengths):
    random, rows = generator(), len(lengths)
    x, h0 = random.normal(size=(T, rows, D)), random.normal(size=(2, rows, H))
    weights = sample_weights(random), sample_weights(random)
    compare(bidirectional, x, lengths, h0, *weights, names=("outputs", "finals"))


def check_loss(lengths, scale=1):
    random, rows = generator(), len(lengths)
    logits, tags = random.normal(0, scale, (T, rows, C)), random.integers(C, size=(T, rows))
    compare(tagging_loss, logits, tags, lengths, names=("loss", "d_logits"))


def check_accuracy(shortest):
    random = generator()
    logits, tags = random.normal(size=(9, 50, 3)), random.integers(3, size=(9, 50))
    compare(accuracy, logits, tags, random.integers(shortest, 10, size=50))


@points(2)
def test_pad():
    """Part 1: sentences of four lengths"""
    check_pad(LENGTHS, 9)


@points(3)
def test_rnn():
    """Part 2: the states, which are zero past each row's end"""
    check_rnn(LENGTHS)


@points(2)
def test_final_states():
    """Part 3: each row's state at its own end"""
    check_final_states(LENGTHS)


@points(1)
def test_final_state_of_an_empty_row():
    """Part 3: a row of length 0"""
    check_final_states(np.array([2, 0, 5]))
    ### BEGIN HIDDEN TESTS
    for lengths in EDGES:
        check_final_states(lengths)
    ### END HIDDEN TESTS


@points(2)
def test_reverse():
    """Part 4: real steps are reversed, and padding stays"""
    compare(reverse, generator().normal(size=(T, B, D)), LENGTHS)


@points(3)
def test_bidirectional():
    """Part 5: outputs and final states in both directions"""
    check_bidirectional(LENGTHS)


@points(3)
def test_loss():
    """Part 6: the loss and its gradient, without the padding"""
    check_loss(LENGTHS)


@points(2)
def test_accuracy():
    """Part 7: accuracy, without the padding"""
    check_accuracy(shortest=1)
    ### BEGIN HIDDEN TESTS
    check_accuracy(shortest=0)
    ### END HIDDEN TESTS


### BEGIN HIDDEN TESTS
# Empty rows with none that is full, no padding at all, and a batch of one.
EDGES = [np.array([0, 4, 1, 5, 2, 0, 4, 3]), np.array([T, T, T]), np.array([2])]


@points(1)
def test_pad_edges():
    """Part 1: empty sentences, equal lengths, and a value that is also a word"""
    for lengths, value in zip(EDGES, (-1, 7, 0)):
        check_pad(lengths, value)
    check_pad([9, 12, 2], 0)


@points(1)
def test_rnn_edges():
    """Part 2: empty rows, full rows and one row"""
    for lengths in EDGES:
        check_rnn(lengths)


@points(1)
def test_reverse_edges():
    """Part 4: empty rows, full rows and one row"""
    random = generator()
    for lengths in EDGES:
        compare(reverse, random.normal(size=(T, len(lengths), H)), lengths)


@points(2)
def test_bidirectional_edges():
    """Part 5: empty rows, full rows and one row"""
    for lengths in EDGES:
        check_bidirectional(lengths)


@points(1)
def test_loss_edges():
    """Part 6: empty rows, full rows, one row, and logits in the thousands"""
    for lengths in EDGES:
        check_loss(lengths)
    check_loss(LENGTHS, scale=1000)


### END HIDDEN TESTS


@points(0, seconds=30)
def test_it_learns():
    """All together: the tagger learns to use the words on both sides"""
    score, baseline = learn_to_tag(60)
    assert baseline < 0.85, f"A word alone should tell about 81% of the tags, not {baseline:.0%}."
    assert score > 0.98, f"The tagger gets {score:.0%} of the tags right, and should get over 98%."
