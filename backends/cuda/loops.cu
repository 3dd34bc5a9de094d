// The forward and backward time loops. `update` and the upper-case constants are generated.
//
// A block processes ROWS independent batch elements. If `is_persistent`, one launch runs every time
// step and multiplies by W_hh itself, with `cached_rows` of its rows in shared memory. Otherwise a
// launch is one time step, and the multiplication's result is `cublas_result`.
//
// The same thread always owns unit j of a batch element, so states need no barrier.
// `hs` is [T + 1, B, H] and `cs` is [T + 1, STATES - 1, B, H]. Step t reads index t and writes
// index t + 1, or the opposite if `reverse`.

// out[r][g H + j] = sum over k of in[r][g in_gate_stride + k] W[g gate_stride + k row_stride + j]
struct BlockMatmul {
    const real* W;
    integer H, gate_stride, row_stride, in_gate_stride, cached_rows;
    real *in, *out, *cache;

    __device__ BlockMatmul(const real* W, integer H, integer gate_stride, integer row_stride,
                           integer in_gate_stride, integer cached_rows)
        : W(W), H(H), gate_stride(gate_stride), row_stride(row_stride),
          in_gate_stride(in_gate_stride), cached_rows(cached_rows) {
        in = SHARED_BUFFER;
        out = in + ROWS * GATES * H;
        cache = out + ROWS * GATES * H;
    }

    __device__ void load_cache() const {  // a thread caches the columns that only it reads
        FOR_EACH_IN_BLOCK(c, GATES * H)
            for (integer k = 0; k < cached_rows; k++)
                cache[k * GATES * H + c] = W[c / H * gate_stride + k * row_stride + c % H];
    }

    __device__ void run(int row_count) const {
        const int n = H, width = GATES * n, shared_rows = cached_rows, stride = row_stride;
        for (int c = threadIdx.x; c < width; c += blockDim.x) {
            const real *column = W + c / n * gate_stride + c % n, *x = in + c / n * in_gate_stride;
            real sum[ROWS] = {};
#pragma unroll 8
            for (int k = 0; k < shared_rows; k++)
                accumulate(sum, row_count, x + k, width, cache[k * width + c]);
#pragma unroll 8
            for (int k = shared_rows; k < n; k++)
                accumulate(sum, row_count, x + k, width, column[k * stride]);
            for (int r = 0; r < ROWS; r++) out[r * width + c] = sum[r];
        }
    }

    static __device__ void accumulate(real* sum, int row_count, const real* x, int width, real w) {
        for (int r = 0; r < ROWS; r++)
            if (r < row_count) sum[r] += x[r * width] * w;
    }
};

#ifdef FORWARD
// The activations for the backward loop are saved in `xs` and, unless the gates are summed, in
// `saved`. A step stride of 0 keeps only the latest value.
KERNEL forward(integer begin, integer end, integer is_persistent, integer cached_rows, integer T,
               integer B, integer H, integer reverse, const integer* lengths,
               const real* W_transposed, const real* cublas_result, real* xs, real* saved,
               integer saved_stride, real* hs, real* cs, integer c_stride, States initial_state,
               const real* b_hh, real* output, Parameters parameters, Scalars scalars,
               real* spill) {
    const integer width = GATES * H, row_start = blockIdx.x * (integer)ROWS;
    const int row_count = minimum<integer>(ROWS, B - row_start);
    const BlockMatmul matmul(W_transposed, H, H, width, 0, cached_rows);
    if (is_persistent) matmul.load_cache();
    for (int r = 0; r < row_count && begin == 0; r++) {
        const integer index = (row_start + r) * H, start = reverse * T;
        FOR_EACH_IN_BLOCK(j, H) {
            hs[start * B * H + index + j] = initial_state.items[0][index + j];
            for (int k = 1; k < STATES; k++)
                cs[start * c_stride + (k - 1) * B * H + index + j] =
                    initial_state.items[k][index + j];
            if (is_persistent) matmul.in[r * width + j] = initial_state.items[0][index + j];
        }
    }
    for (integer step = begin; step < end; step++) {
        const integer t = reverse ? T - 1 - step : step, old = t + reverse, next = t + 1 - reverse;
        if (is_persistent) {
            __syncthreads();  // h is complete
            matmul.run(row_count);
            __syncthreads();  // W_hh h is complete
        }
        for (int r = 0; r < row_count; r++) {
            const integer b = row_start + r;
            real *h0 = hs + (old * B + b) * H, *c0 = cs + old * c_stride + b * H;
            real *h1 = hs + (next * B + b) * H, *c1 = cs + next * c_stride + b * H;
            const bool is_valid = !lengths || t < lengths[b];
            if (is_valid)
                update(H, B * H, xs + (t * B + b) * width,
                       is_persistent ? matmul.out + r * width : cublas_result + b * width, h0, c0,
                       parameters, scalars, spill + b * SPILLS * H, b_hh,
                       saved + t * saved_stride + b * width, h1, c1);
            FOR_EACH_IN_BLOCK(j, H) {
                if (!is_valid) h1[j] = h0[j];
                for (int k = 0; k < STATES - 1 && !is_valid; k++)
                    c1[k * B * H + j] = c0[k * B * H + j];
                if (lengths) output[(t * B + b) * H + j] = is_valid ? h1[j] : 0;
                if (is_persistent) matmul.in[r * width + j] = h1[j];
            }
        }
    }
}
#else
// `grad` [STATES, B, H] starts as `grad_final_state` and ends as the initial state's gradient. Step
// T only adds the last multiplication's result. `totals` [B, PARAMETERS, H] is each batch element's
// contribution to the gradients of the extra parameters.
KERNEL backward(integer begin, integer end, integer is_persistent, integer cached_rows, integer T,
                integer B, integer H, integer reverse, const integer* lengths, const real* W,
                const real* cublas_result, const real* xs, const real* saved, const real* hs,
                const real* cs, States grad_final_state, const real* upstream, real* grad,
                real* grad_xs, real* grad_hs, real* totals, Parameters parameters, Scalars scalars,
                real* spill) {
    const integer width = GATES * H, row_start = blockIdx.x * (integer)ROWS;
    const int row_count = minimum<integer>(ROWS, B - row_start);
    const BlockMatmul matmul(W, H, H * H, H, H, cached_rows);  // a partial sum for each gate
    if (is_persistent) matmul.load_cache();
    for (integer step = begin; step < end; step++) {
        const integer t = reverse ? step : T - 1 - step, old = t + reverse;
        for (int r = 0; r < row_count; r++) {
            const integer b = row_start + r, index = t * B + b;
            real *g = grad + b * H, *total = totals + b * PARAMETERS * H;
            const bool is_valid = step < T && (!lengths || t < lengths[b]);
            FOR_EACH_IN_BLOCK(j, H) {
                if (step == 0) {
                    for (int k = 0; k < STATES; k++)
                        g[k * B * H + j] =
                            grad_final_state.items[k] ? grad_final_state.items[k][b * H + j] : 0;
                    for (int k = 0; k < PARAMETERS; k++) total[k * H + j] = 0;
                } else if (is_persistent) {
                    for (int k = 0; k < GATES; k++) g[j] += matmul.out[r * width + k * H + j];
                } else {
                    g[j] += cublas_result[b * H + j];
                }
                if (is_valid && upstream) g[j] += upstream[index * H + j];
            }
            if (step == T) continue;
            real *grad_x = grad_xs + index * width, *grad_h = grad_hs + index * width;
            if (is_valid)
                update(H, B * H, xs + index * width, saved + index * width, hs + (old * B + b) * H,
                       cs + (old * (STATES - 1) * B + b) * H, parameters, scalars,
                       spill + b * SPILLS * H, g, grad_x, grad_h, total);
            FOR_EACH_IN_BLOCK(j, H)
                for (integer c = j; c < width; c += H) {
                    if (!is_valid) grad_x[c] = grad_h[c] = 0;
                    if (is_persistent) matmul.in[r * width + c] = grad_h[c];
                }
        }
        if (is_persistent && step < T) {
            __syncthreads();  // the gates' gradients are complete
            matmul.run(row_count);
            __syncthreads();  // their product with W_hh is complete
        }
    }
}
#endif
