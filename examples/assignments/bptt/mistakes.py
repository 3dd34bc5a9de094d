"""What students get wrong in this assignment, as edits to the solution."""

from tinyrnn.teach import Mistake

MISTAKES = [
    Mistake(
        "W_hh is transposed in the step: states are rows, so it is h_prev @ W_hh.",
        {"h_prev @ W_hh + b": "h_prev @ W_hh.T + b"},
    ),
    Mistake(
        "W_xh is transposed in the step: inputs are rows, so it is x @ W_xh.",
        {"(x @ W_xh +": "(x @ W_xh.T +"},
    ),
    Mistake("The bias b is left out of the step.", {"@ W_hh + b)": "@ W_hh)"}),
    Mistake(
        "The initial state is ignored: the first step starts from h0, not from zeros.",
        {"state, states = h0, []": "state, states = np.zeros_like(h0), []"},
    ),
    Mistake(
        "The state is not carried: every step starts from h0, not from the step before.",
        {"step_forward(x, state,": "step_forward(x, h0,"},
    ),
    Mistake(
        "hs holds T + 1 states: leave h0 out.",
        {"np.stack(states)": "np.stack([h0, *states])"},
    ),
    Mistake(
        "The loss is summed: divide it and its gradient by all T × B predictions.",
        {"count = targets.size": "count = 1"},
    ),
    Mistake(
        "The loss is divided by B alone: take the mean over all T × B predictions.",
        {"count = targets.size": "count = targets.shape[1]"},
    ),
    Mistake(
        "The loss is a mean, but dlogits is the gradient of the sum: divide it by T × B too.",
        {"- one_hot) / count": "- one_hot)"},
    ),
    Mistake(
        "W_hy is transposed in the backward pass: the gradient is multiplied by W_hy.T.",
        {"dlogits @ W_hy.T": "dlogits @ W_hy"},
    ),
    Mistake("dW_hy is transposed: it has the shape of W_hy.", {"h.T @ dy": "dy.T @ h"}),
    Mistake(
        "A broadcast is not summed: b_y is added at every step and row, so db_y sums over both.",
        {"dlogits.sum(axis=(0, 1))": "dlogits.sum(axis=0)"},
    ),
    Mistake(
        "The derivative of tanh is left out: multiply dh by 1 - h² before anything else.",
        {"dh * (1 - h**2)": "dh"},
    ),
    Mistake(
        "tanh is applied twice: h is already tanh(a), so its derivative is 1 - h².",
        {"(1 - h**2)": "(1 - np.tanh(h) ** 2)"},
    ),
    Mistake(
        "The derivative of tanh is taken at h_prev: it belongs at h, this step's result.",
        {"(1 - h**2)": "(1 - h_prev**2)"},
    ),
    Mistake(
        "W_hh is transposed in the backward pass: the step has W_hh, so dh_prev has W_hh.T.",
        {"da @ W_hh.T": "da @ W_hh"},
    ),
    Mistake(
        "W_xh is transposed in the backward pass: the forward step has W_xh, so dx has W_xh.T.",
        {"da @ W_xh.T": "da @ W_xh"},
    ),
    Mistake(
        "dW_hh is transposed: its rows belong to h_prev, and its columns to h.",
        {"h_prev.T @ da": "da.T @ h_prev"},
    ),
    Mistake(
        "dW_xh is transposed: its rows belong to x, and its columns to h.",
        {"x.T @ da": "da.T @ x"},
    ),
    Mistake(
        "A broadcast is not summed: b is added to every row, so db sums over the batch.",
        {"da.sum(axis=0)": "da"},
    ),
    Mistake(
        "The index t - 1 wraps around at t = 0: hs[-1] is the last state, and you want h0.",
        {"hs[t - 1] if t > 0 else h0": "hs[t - 1]"},
    ),
    Mistake(
        "The initial state is ignored in the backward pass: at t = 0, h_prev is h0, not zeros.",
        {"if t > 0 else h0": "if t > 0 else np.zeros_like(h0)"},
    ),
    Mistake(
        "The step's gradient and the carried one are not added: only dhs[t] is used, so nothing "
        "travels back through time.",
        {"dhs[t] + carry": "dhs[t]"},
    ),
    Mistake(
        "The step's gradient and the carried one are not added: only the last step's dhs is used.",
        {"dhs[t] + carry": "dhs[t] if t == len(xs) - 1 else carry"},
    ),
    Mistake(
        "The steps are visited in the wrong order: start at the last one.",
        {"reversed(range(len(xs)))": "range(len(xs))"},
    ),
    Mistake(
        "The weights' gradients are overwritten: every step uses the same weights, so add up the "
        "steps' contributions.",
        {"total += contribution": "total[...] = contribution"},
    ),
]
