from tinyrnn.teach import Mistake

ENDS = "outputs[lengths - 1, np.arange(len(lengths))]"
LOSS = "F.cross_entropy(scores[length_mask], tags[length_mask])"
UNMASKED_LOSS = "F.cross_entropy(scores.reshape(tags.size, -1), tags.ravel(), reduction='none')"
REVERSED = "result[:length, row] = x[:length, row][::-1]"

MISTAKES = [
    # Part 1
    Mistake(
        "The batch is [B, T]. Here time comes first: [T, B].",
        {"return batch, lengths": "return batch.T, lengths"},
        convention=True,
    ),
    Mistake(
        "The padding comes before each sentence. Here it comes after.",
        {"batch[: len(sequence), row]": "batch[len(batch) - len(sequence) :, row]"},
        convention=True,
    ),
    Mistake(
        "The batch is filled up with zeros. Use the value that is passed in.",
        {"len(sequences)), value)": "len(sequences)), 0)"},
    ),
    Mistake(
        "The lengths count the ids that differ from the padding value, but a real word may have "
        "that id. Take them from the sentences.",
        {"return batch, lengths": "return batch, (batch != value).sum(axis=0)"},
    ),
    # Part 2
    Mistake(
        "The initial state h0 is ignored, and zeros are used in its place.",
        {"h, states = h0, []": "h, states = 0 * h0, []"},
    ),
    Mistake(
        "The state is not carried: every step starts from h0.",
        {"+ h @ weights": "+ h0 @ weights"},
    ),
    Mistake(
        "W_hh is transposed: we write h @ W_hh.",
        {'h @ weights["W_hh"]': 'h @ weights["W_hh"].T'},
        convention=True,
    ),
    Mistake(
        "The RNN's outputs on the padding are kept. Past a row's end they should be zero.",
        {"np.where((t < lengths)[:, None], h, 0)": "h"},
    ),
    Mistake(
        "A row's last state is repeated over its padding. Here the outputs are zero there.",
        {"[:, None], h, 0)": "[:, None], h, states[-1] if states else h0)"},
        convention=True,
    ),
    Mistake(
        "One step of padding is read. Steps count from 0, so the real ones have t < length.",
        {"(t < lengths)": "(t <= lengths)"},
    ),
    # Part 3
    Mistake(
        "The last output of a padded row is taken for its final state, but that is padding. "
        "Take the output at the row's own end, step length − 1.",
        {ENDS: "outputs[-1]"},
    ),
    Mistake(
        "For a row of length 0, index length − 1 wraps around to the last step. It should keep h0.",
        {"np.where((lengths > 0)[:, None], ends, h0)": "ends"},
    ),
    Mistake(
        "A row of length 0 ends in zeros. It should keep its state from h0.",
        {"ends, h0)": "ends, 0)"},
    ),
    # Part 4
    Mistake(
        "A padded row is reversed whole, so its padding comes first. Reverse only its real steps.",
        {REVERSED: "result[:, row] = x[::-1, row]"},
    ),
    Mistake(
        "The padding is set to zero when reversing. Leave it as it is.",
        {"result = x.copy()": "result = np.zeros_like(x)"},
    ),
    # Part 5
    Mistake(
        "The backward outputs are not reversed again, so they are aligned with the wrong words.",
        {"reverse(backward_outputs, lengths)": "backward_outputs"},
    ),
    Mistake(
        "The backward RNN reads the sentence forwards. Reverse its input.",
        {
            "reverse(x, lengths), lengths": "x, lengths",
            "reverse(backward_outputs, lengths)": "backward_outputs",
        },
    ),
    Mistake(
        "The backward final state is taken at the last word, where that direction starts. "
        "It ends at the first word.",
        {"final_states(backward_outputs,": "final_states(reverse(backward_outputs, lengths),"},
    ),
    Mistake("Both directions start from h0[0]. Backwards starts from h0[1].", {"h0[1]": "h0[0]"}),
    Mistake(
        "Both directions use the forward weights. Each has its own.",
        {"h0[1], backwards)": "h0[1], forwards)"},
    ),
    # Part 6
    Mistake(
        "The padding is counted in the loss. Only steps with t < length should be.",
        {LOSS: UNMASKED_LOSS + ".mean()"},
    ),
    Mistake(
        "The padding is counted in the loss's divisor. Divide by the real steps, not by T × B.",
        {LOSS: LOSS + " * float(length_mask.mean())"},
    ),
    Mistake(
        "There is a softmax before the cross-entropy, which takes logits and has its own softmax.",
        {
            "F.cross_entropy(scores[length_mask],": (
                "F.cross_entropy(F.softmax(scores[length_mask], 1),"
            )
        },
    ),
    Mistake(
        "The loss is summed. Take the mean over the real steps.",
        {LOSS: LOSS + " * float(length_mask.sum())"},
    ),
    Mistake(
        "The loss is a mean of each sentence's mean. Here every word has the same weight.",
        {LOSS: f"({UNMASKED_LOSS} * (length_mask / lengths.clip(1)).ravel()).sum() / len(lengths)"},
        convention=True,
    ),
    # Part 7
    Mistake(
        "The padding is counted in the accuracy. Only steps with t < length should be.",
        {"correct[mask].mean()": "correct.mean()"},
    ),
    Mistake(
        "The padding is counted in the accuracy's divisor. Divide by the real steps, not by T × B.",
        {"correct[mask].mean()": "(correct & mask).mean()"},
    ),
]
