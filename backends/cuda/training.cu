// The loss, clipping, the embedding's gradient, and checks.

// A row's maximum logit, and the sum of exp(logit - maximum).
__device__ inline void compute_softmax_terms(const real* x, integer n, real& max_logit,
                                             real& total) {
    max_logit = x[0];
    FOR_EACH_IN_BLOCK(j, n) max_logit = maximum(max_logit, x[j]);
    max_logit = reduce_block<true>(max_logit);
    total = 0;
    FOR_EACH_IN_BLOCK(j, n) total += exp(x[j] - max_logit);
    total = reduce_block<false>(total);
}

// A block for each row.
KERNEL cross_entropy(integer n, const real* logits, const integer* targets, integer ignore,
                     real* losses) {
    const integer i = blockIdx.x;
    real max_logit, total;
    compute_softmax_terms(logits + i * n, n, max_logit, total);
    if (threadIdx.x == 0)
        losses[i] =
            targets[i] == ignore ? 0 : log(total) - (logits[i * n + targets[i]] - max_logit);
}

KERNEL cross_entropy_gradient(integer n, const real* logits, const integer* targets,
                              integer ignore, const real* grad, real* out) {
    const integer i = blockIdx.x;
    real max_logit, total;
    compute_softmax_terms(logits + i * n, n, max_logit, total);
    FOR_EACH_IN_BLOCK(j, n) {
        const real p = exp(logits[i * n + j] - max_logit) / total;
        out[i * n + j] = targets[i] == ignore ? 0 : (p - (j == targets[i])) * grad[i];
    }
}

// out[ids[i]] += values[i], for rows of n elements. Atomic additions would be nondeterministic, so
// one block owns each row of `out`. The block count is a power of two.
KERNEL scatter_rows(integer count, integer n, integer size, const real* values, const integer* ids,
                    real* out) {
    for (integer i = 0; i < count; i++) {
        const integer id = ids[i] < 0 ? ids[i] + size : ids[i];
        if ((id & (gridDim.x - 1)) == blockIdx.x && 0 <= id && id < size)
            FOR_EACH_IN_BLOCK(j, n) out[id * n + j] += values[i * n + j];
    }
}

// For each array: its size, its address, and the address of its output.
struct Gradients { integer items[64][3]; };

// Each block writes its sum of squares to `sums`, starting at `offset`.
KERNEL sum_of_squares(Gradients gradients, integer offset, double* sums) {
    const integer* job = gradients.items[blockIdx.y];
    double total = 0;
    FOR_EACH_IN_GRID(j, job[0]) {
        const double x = ((const real*)job[1])[j];
        total += x * x;
    }
    total = reduce_block<false>(total);
    if (threadIdx.x == 0) sums[offset + blockIdx.y * gridDim.x + blockIdx.x] = total;
}

KERNEL scale(Gradients gradients, const double* factor) {
    const integer* job = gradients.items[blockIdx.y];
    FOR_EACH_IN_GRID(j, job[0]) ((real*)job[2])[j] = (real)(((const real*)job[1])[j] * *factor);
}

// Copy `ids`, replacing with 0 each that is neither in [low, count) nor equal to `ignore`.
KERNEL check_range(integer n, const integer* ids, integer low, integer count, integer ignore,
                   integer* valid_ids, integer* error_flag, integer code) {
    FOR_EACH_IN_GRID(j, n) {
        const bool is_valid = (low <= ids[j] && ids[j] < count) || ids[j] == ignore;
        valid_ids[j] = is_valid ? ids[j] : 0;
        if (!is_valid) report_error(error_flag, code, ids[j], count);
    }
}

KERNEL check_finite(integer n, const real* x, integer* error_flag, integer code) {
    FOR_EACH_IN_GRID(j, n)
        if (!isfinite(x[j])) report_error(error_flag, code, 0, 0);
}
