// An optimizer's step over many parameters. `update`, and the constants, are generated.

// For each parameter: its size, then the addresses of it, its gradient, its slots and the results.
struct Jobs { integer items[JOBS][1 + INPUTS + OUTPUTS]; };

KERNEL step(Jobs jobs, Scalars scalars, const integer* error_flag) {
    real* arrays[INPUTS + OUTPUTS];
    for (int k = 0; k < INPUTS + OUTPUTS; k++) arrays[k] = (real*)jobs.items[blockIdx.y][1 + k];
    const integer size = jobs.items[blockIdx.y][0];
    if (!error_flag[0]) {
        update(size, arrays, scalars);
        return;
    }
    FOR_EACH_IN_GRID(j, size)  // after an error, copy the parameter and its slots unchanged
        for (int k = 0; k < OUTPUTS; k++) arrays[INPUTS + k][j] = arrays[k + (k > 0)][j];
}
