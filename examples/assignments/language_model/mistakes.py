from tinyrnn.teach import Mistake

NOT_DETACHED = (
    "The state is not detached between windows, so backward goes on into the window before. "
    "Keep its value and detach its graph: h = h.detach()."
)
CROSS_ENTROPY = "F.cross_entropy(rows, targets.ravel())"
FORWARD = "logits, h = forward(parameters, inputs, h)"

MISTAKES = [
    # Part 1
    Mistake(
        "The targets are the inputs themselves. Each should be the next character of the text.",
        {"ids[1 : used_length + 1]": "ids[:used_length]"},
    ),
    Mistake(
        "The text is interleaved across the batch, so a row skips characters. Give each row one "
        "contiguous segment: reshape to [B, L], then transpose.",
        {".reshape(batch_size, length).T": ".reshape(length, batch_size)"},
    ),
    Mistake(
        "The last window is dropped when it is short. Keep it.",
        {"range(0, length, steps)": "range(0, length - steps + 1, steps)"},
    ),
    Mistake(
        "The windows overlap. Each should start where the one before ended.",
        {"range(0, length, steps)": "range(length)"},
    ),
    Mistake(
        "The windows are [B, T]. Here time comes first: [T, B].",
        {"[t : t + steps]": "[t : t + steps].T"},
        convention=True,
    ),
    # Part 2
    Mistake(
        "There is a softmax before the cross-entropy, which takes logits and has its own softmax.",
        {"F.cross_entropy(rows,": "F.cross_entropy(F.softmax(rows, 1),"},
    ),
    Mistake(
        "The loss is summed. Take the mean over all T × B predictions.",
        {CROSS_ENTROPY: CROSS_ENTROPY + " * targets.size"},
    ),
    Mistake(
        "The loss is summed over time and averaged over the batch. Here it is the mean over both.",
        {CROSS_ENTROPY: CROSS_ENTROPY + " * len(targets)"},
        convention=True,
    ),
    Mistake(
        "The loss is a mean, but its gradient is that of the sum. Divide it by T × B too.",
        {"scores.grad.numpy()": "scores.grad.numpy() * targets.size"},
    ),
    # Part 3
    Mistake(
        "Each gradient is clipped alone, which changes the direction. Use one factor for all.",
        {"g * factor": "g * max_norm / max(np.linalg.norm(g), max_norm)"},
    ),
    Mistake(
        "Clamping each element to ±max_norm changes the direction. Scale by the global norm.",
        {"g * factor": "np.clip(g, -max_norm, max_norm)"},
    ),
    Mistake(
        "Small gradients are scaled up to max_norm. Leave them as they are.",
        {"max_norm / max(norm, max_norm)": "max_norm / norm"},
    ),
    Mistake(
        "The arrays' norms are added. Add the squares of all elements, then take one square root.",
        {"np.sqrt(sum(np.sum(g**2) for": "(sum(np.linalg.norm(g) for"},
    ),
    Mistake(
        "The norm returned is the one after clipping. Return the one from before.",
        {"gradients.items()}, norm": "gradients.items()}, norm * factor"},
    ),
    # Part 4
    Mistake(
        "The gradients are not zeroed, so each window's are added to those before. "
        "Set each weight's grad to None after the step.",
        {"p.grad = None": "pass"},
    ),
    Mistake(NOT_DETACHED, {"h = h.detach()": "pass"}),
    Mistake(
        NOT_DETACHED + " With that, retain_graph is not needed.",
        {"h = h.detach()": "pass", "backward(d_logits)": "backward(d_logits, retain_graph=True)"},
    ),
    Mistake(
        "The state is not carried: every window starts from h0. Start from where the last ended.",
        {FORWARD: "logits, h = forward(parameters, inputs, tr.tensor(h0))"},
    ),
    Mistake(
        "The initial state h0 is ignored, and zeros are used in its place.",
        {"tr.tensor(h0)": "tr.tensor(0 * h0)"},
    ),
    Mistake(
        "The gradients are not clipped before the step. clip returns new arrays: use those.",
        {"gradients, _ = clip(gradients, max_norm)": "pass"},
    ),
    Mistake(
        "The step goes up the gradient. Subtract it, to make the loss smaller.",
        {"p -= rate": "p += rate"},
    ),
    # Part 5
    Mistake(
        "The logits are multiplied by the temperature. Divide, so that a low one sharpens.",
        {"logits / temperature": "logits * temperature"},
    ),
    Mistake("The temperature is ignored.", {"logits / temperature": "logits"}),
    Mistake(
        "The most probable id is always taken. That is for a temperature of 0 alone.",
        {"if temperature == 0:": "if True:"},
    ),
    # Part 6
    Mistake(
        "The state is not carried from one character to the next while generating.",
        {"logits, state = forward": "logits, _ = forward"},
    ),
    Mistake(
        "Only the prompt's last character is read. Run the model over all of it.",
        {"generated_ids = prompt,": "generated_ids = prompt[-1:],"},
    ),
    Mistake(
        "The first draw uses the logits of the prompt's first step. Use those of its last.",
        {"logits.numpy()[-1]": "logits.numpy()[0]"},
    ),
    Mistake(
        "The prompt's last character is read twice. Draw first from the logits that it gave.",
        {"generated_ids = prompt,": "generated_ids = np.concatenate([prompt, prompt[-1:]]),"},
    ),
    Mistake(
        "The chosen character is not fed back in as the next input.",
        {"ids = next_id[None]": "ids = prompt[-1:]"},
    ),
]
