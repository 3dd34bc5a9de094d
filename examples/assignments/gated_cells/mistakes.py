"""What students get wrong in this assignment, as edits to the solution."""

from tinyrnn.teach import Mistake

# The columns of W_h and b_h that belong to the GRU's n.
W_N, B_N = "W_h[:, -len(W_h) :]", "b_h[-len(W_h) :]"


def make_gate_order_mistake(order):
    return Mistake(
        f"You use the gate order {', '.join(order)}, and this assignment uses i, f, g, o.",
        {"a_i, a_f, a_g, a_o =": ", ".join(f"a_{gate}" for gate in order) + " ="}
        | {"[da_i, da_f, da_g, da_o]": f"[{', '.join(f'da_{gate}' for gate in order)}]"},
        convention=True,
    )


MISTAKES = [
    *(make_gate_order_mistake(order) for order in ("ifog", "igfo", "figo", "fiog", "iofg")),
    Mistake(
        "You use the gate order z, r, n, and this assignment uses r, z, n.",
        {
            "u_r, u_z, u_n =": "u_z, u_r, u_n =",
            "v_r, v_z, v_n =": "v_z, v_r, v_n =",
            "[du_r, du_z,": "[du_z, du_r,",
        },
        convention=True,
    ),
    Mistake(
        "You use the GRU variant in which r multiplies h_prev before the multiplication by W_h. "
        "Here it multiplies v_n, after that multiplication and the bias.",
        {
            "u_n + r * v_n": f"u_n + (r * h_prev) @ {W_N} + {B_N}",
            "du_n * v_n": f"(du_n @ {W_N}.T) * h_prev",
            "du_n * r])": "0 * du_n])",
            "dv @ W_h.T": f"dv @ W_h.T + r * (du_n @ {W_N}.T)",
            "h_prev.T @ dv": "np.hstack([h_prev.T @ du_r, h_prev.T @ du_z, (r * h_prev).T @ du_n])",
            "dv.sum(axis=0)": "du.sum(axis=0)",
        },
        convention=True,
    ),
    Mistake(
        "You use the GRU variant in which z weighs the new value n. Here z weighs h_prev.",
        {
            "(1 - z) * n + z * h_prev": "z * n + (1 - z) * h_prev",
            "du_n = dh * (1 - z)": "du_n = dh * z",
            "(h_prev - n)": "(n - h_prev)",
            "dh_prev = dh * z": "dh_prev = dh * (1 - z)",
        },
        convention=True,
    ),
    Mistake("The activation of g is tanh, not the sigmoid.", {"np.tanh(a_g)": "sigmoid(a_g)"}),
    Mistake("h is o * tanh(c), and the tanh is left out.", {"o * np.tanh(c), c": "o * c, c"}),
    Mistake(
        "The initial state is ignored: the first step starts from h0 and c0, not from zeros.",
        {"h, c = h0, c0": "h, c = 0 * h0, 0 * c0"},
    ),
    Mistake(
        "Half of the initial state is ignored: the cell state starts from c0, not from zeros.",
        {"h, c = h0, c0": "h, c = h0, 0 * c0"},
    ),
    Mistake(
        "The two gradients of c are not added: dc, carried from the next step, is left out.",
        {"dc_total = dc + dh": "dc_total = dh"},
    ),
    Mistake(
        "The two gradients of c are not added: the one through h = o * tanh(c) is left out.",
        {"dc + dh * o * (1 - tanh_c**2)": "dc"},
    ),
    Mistake(
        "The derivative of tanh is left out on the way from h to c.",
        {" * (1 - tanh_c**2)": ""},
    ),
    Mistake("The derivative of tanh is left out for g.", {" * (1 - g**2)": ""}),
    Mistake("The derivative of tanh is left out for n.", {" * (1 - n**2)": ""}),
    Mistake(
        "The derivative of the sigmoid, s * (1 - s), is left out for the gates.",
        {f" * {gate} * (1 - {gate})": "" for gate in "iforz"},
    ),
    Mistake("dc_prev lacks the forget gate: c_prev was scaled by f.", {"dc_total * f": "dc_total"}),
    Mistake(
        "W_x is transposed in the backward pass: the forward step has W_x, so dx has W_x.T.",
        {"@ W_x.T": "@ W_x"},
    ),
    Mistake(
        "dW_x is transposed: its rows belong to x, and its columns to the gates.",
        {"x.T @ da": "da.T @ x", "x.T @ du": "du.T @ x"},
    ),
    Mistake(
        "A broadcast is not summed: a bias is added to every row, so its gradient sums the rows.",
        {"da.sum(axis=0)": "da", "du.sum(axis=0), dv.sum(axis=0)": "du, dv"},
    ),
    Mistake(
        "The two gradients of h_prev are not added: the direct one, through z * h_prev, is lost.",
        {"dh_prev = dh * z + ": "dh_prev = "},
    ),
    Mistake(
        "The reset gate is left out in the backward pass: v_n was scaled by r, so dv is not du.",
        {"du_n * r])": "du_n])"},
    ),
    Mistake(
        "The index t - 1 wraps around at t = 0: [-1] is the last state, and you want the first.",
        {" if t > 0 else (h0, c0)": "", " if t > 0 else h0": ""},
    ),
    Mistake(
        "The initial state is ignored in the backward pass: step 0 started from it, not from 0.",
        {"else (h0, c0)": "else (0 * h0, 0 * c0)", "else h0": "else 0 * h0"},
    ),
    Mistake(
        "The step's gradient and the carried one are not added: only dhs[t] reaches h.",
        {"dhs[t] + dh": "dhs[t]"},
    ),
    Mistake(
        "dc is not carried back: each step's dc is the dc_prev of the step after it.",
        {"dh, dc, xs[t]": "dh, 0 * dc, xs[t]"},
    ),
    Mistake(
        "The steps are visited in the wrong order: start at the last one.",
        {"reversed(range(len(xs)))": "range(len(xs))"},
    ),
    Mistake(
        "The weights' gradients are overwritten: add up the contributions of all the steps.",
        {"total + contribution for": "contribution for"},
    ),
]
