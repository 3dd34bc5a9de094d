"""A tagger that reads padded sentences in both directions. README.md has the task.

T is the number of steps, B of rows in a batch, D of inputs, H of hidden units and C of tags.
"""

import numpy as np

import tinyrnn as tr
from tinyrnn import nn, optim
from tinyrnn.nn import functional as F


def pad(sequences, value):
    """Part 1. B lists of ids as one array [T, B], filled up with `value`, and their lengths [B]."""
    ### BEGIN SOLUTION
    lengths = np.array([len(sequence) for sequence in sequences])
    batch = np.full((lengths.max(), len(sequences)), value)
    for row, sequence in enumerate(sequences):
        batch[: len(sequence), row] = sequence
    return batch, lengths
    ### END SOLUTION


def run_rnn(x, lengths, h0, weights):
    """Part 2. The states [T, B, H] of an RNN that reads x [T, B, D], starting from h0 [B, H].

    `weights` has W_xh [D, H], W_hh [H, H] and b [H]. The result is zero past each row's end.
    """
    ### BEGIN SOLUTION
    h, states = h0, []
    for t in range(len(x)):
        h = np.tanh(x[t] @ weights["W_xh"] + h @ weights["W_hh"] + weights["b"])
        states.append(np.where((t < lengths)[:, None], h, 0))
    return np.stack(states)
    ### END SOLUTION


def final_states(outputs, lengths, h0):
    """Part 3. Each row's state at its own end, [B, H], out of outputs [T, B, H].

    A row of length 0 has read nothing, and keeps its state from h0 [B, H].
    """
    ### BEGIN SOLUTION
    ends = outputs[lengths - 1, np.arange(len(lengths))]
    return np.where((lengths > 0)[:, None], ends, h0)
    ### END SOLUTION


def reverse(x, lengths):
    """Part 4. A copy of x [T, B, D] with each row's real steps reversed, and its padding left."""
    ### BEGIN SOLUTION
    result = x.copy()
    for row, length in enumerate(lengths):
        result[:length, row] = x[:length, row][::-1]
    return result
    ### END SOLUTION


def bidirectional(x, lengths, h0, forwards, backwards):
    """Part 5. Read x [T, B, D] both ways, with a dict of weights for each, from h0 [2, B, H].

    Returns the outputs [T, B, 2H] and the final states [2, B, H]. In both, forwards comes first.
    """
    ### BEGIN SOLUTION
    forward_outputs = run_rnn(x, lengths, h0[0], forwards)
    backward_outputs = run_rnn(reverse(x, lengths), lengths, h0[1], backwards)
    forward_final = final_states(forward_outputs, lengths, h0[0])
    backward_final = final_states(backward_outputs, lengths, h0[1])
    outputs = np.concatenate([forward_outputs, reverse(backward_outputs, lengths)], axis=2)
    return outputs, np.stack([forward_final, backward_final])
    ### END SOLUTION


def tagging_loss(logits, tags, lengths):
    """Part 6. The mean cross-entropy of logits [T, B, C] for tags [T, B], over real steps only.

    Returns the loss, a float, and its gradient with respect to the logits, [T, B, C].
    """
    ### BEGIN SOLUTION
    length_mask = np.arange(len(tags))[:, None] < lengths
    scores = tr.tensor(logits, requires_grad=True)
    loss = F.cross_entropy(scores[length_mask], tags[length_mask])
    loss.backward()
    return loss.item(), scores.grad.numpy()
    ### END SOLUTION


def accuracy(logits, tags, lengths):
    """Part 7. The fraction of the real steps at which the largest logit is the tag's."""
    ### BEGIN SOLUTION
    mask = np.arange(len(tags))[:, None] < lengths
    correct = logits.argmax(axis=2) == tags
    return correct[mask].mean()
    ### END SOLUTION


# Given: a little language. Only the words before "duck" tell whether it is a noun or a verb, and
# only those after "her" whether it is a determiner ("her duck") or a pronoun ("saw her").
LEXICON = {
    "DET": ["the", "her", "that"],
    "PRON": ["you", "her", "that"],
    "ADJ": ["old", "small", "green"],
    "NOUN": ["duck", "saw", "watch", "fish", "park"],
    "VERB": ["duck", "saw", "watch", "fish", "like"],
    "PREP": ["with", "near", "like"],
}
TAGS = list(LEXICON)
WORDS = sorted({word for words in LEXICON.values() for word in words})


def make_sentences(random, count):
    """Given: a list of sentences, each a list of word ids, and a list of their lists of tag ids."""

    def make_phrase():
        return ["PRON"] if random.random() < 0.4 else ["DET", *["ADJ"] * random.integers(3), "NOUN"]

    sentences, labels = [], []
    for _ in range(count):
        tags = ["DET", "NOUN", "VERB", *make_phrase()]
        for _ in range(random.integers(3)):
            tags += ["PREP", *make_phrase()]
        sentences.append([WORDS.index(random.choice(LEXICON[tag])) for tag in tags])
        labels.append([TAGS.index(tag) for tag in tags])
    return sentences, labels


def learn_to_tag(updates=100, hidden=24):
    """Given: train on your batches with your loss, then tag new sentences with your own RNN.

    Returns its accuracy, and that of giving each word its most frequent tag.
    """
    random, one_hot = np.random.default_rng(0), np.eye(len(WORDS))
    tr.manual_seed(0)
    # Your RNN has no backward pass, so tinyrnn's replaces it while the weights are learned.
    rnn = nn.RNN(len(WORDS), hidden, bidirectional=True).double()
    head = nn.Linear(2 * hidden, len(TAGS)).double()
    optimizer = optim.Adam([*rnn.parameters(), *head.parameters()], lr=0.02)
    counts = np.zeros((len(WORDS), len(TAGS)))
    for update in range(updates):
        sentences, labels = make_sentences(random, 16)
        np.add.at(counts, (np.concatenate(sentences), np.concatenate(labels)), 1)
        (words, lengths), (tags, _) = pad(sentences, 0), pad(labels, 0)
        logits = head(rnn(tr.tensor(one_hot[words]), lengths=lengths)[0])
        loss, d_logits = tagging_loss(logits.numpy(), tags, lengths)
        optimizer.zero_grad()
        logits.backward(d_logits)
        optimizer.step()
        if update % 10 == 0:
            print(f"update {update:3}  loss {loss:.3f}")

    trained_weights = {name: p.numpy() for name, p in rnn.named_parameters()}
    directions = [
        {
            "W_xh": trained_weights[f"weight_ih_{suffix}"].T,
            "W_hh": trained_weights[f"weight_hh_{suffix}"].T,
            "b": trained_weights[f"bias_ih_{suffix}"] + trained_weights[f"bias_hh_{suffix}"],
        }
        for suffix in ("l0", "l0_reverse")
    ]
    sentences, labels = make_sentences(random, 200)
    (words, lengths), (tags, _) = pad(sentences, 0), pad(labels, 0)
    outputs, _ = bidirectional(one_hot[words], lengths, np.zeros((2, 200, hidden)), *directions)
    logits = head(tr.tensor(outputs)).numpy()
    for sentence, predictions in zip(sentences[:5], logits.argmax(-1).T):
        print(*(f"{WORDS[word]}/{TAGS[tag]}" for word, tag in zip(sentence, predictions)))
    score, baseline = accuracy(logits, tags, lengths), accuracy(counts[words], tags, lengths)
    print(f"Accuracy: your tagger {score:.1%}, each word's most frequent tag {baseline:.1%}.")
    return score, baseline


if __name__ == "__main__":
    learn_to_tag()
