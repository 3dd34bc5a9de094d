// Definitions for every kernel. `real` is float or double. A block size is a multiple of 32.

typedef long long integer;

#define KERNEL extern "C" __global__ void __launch_bounds__(512)
#define FOR_EACH_IN_BLOCK(j, n) for (integer j = threadIdx.x; j < (n); j += blockDim.x)
#define FOR_EACH_IN_GRID(j, n) \
    for (integer j = blockIdx.x * (integer)blockDim.x + threadIdx.x; j < (n); \
         j += gridDim.x * (integer)blockDim.x)

// Shared memory starts with 32 doubles for `reduce_block`.
extern __shared__ double shared[];
#define SHARED_BUFFER ((real*)(shared + 32))

// As in NumPy, a NaN propagates.
template <typename T> __device__ T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <typename T> __device__ T minimum(T a, T b) { return a < b || a != a ? a : b; }
__device__ inline real sign(real x) { return x > 0 ? (real)1 : x < 0 ? (real)-1 : x; }
__device__ inline real power(real a, real b) { return b == 2 ? a * a : b == 1 ? a : pow(a, b); }

// The sum, or the maximum, of every thread's value. The order is fixed, so it is deterministic.
template <bool IS_MAX, typename T> __device__ T reduce_block(T value) {
    for (int distance = 16; distance > 0; distance /= 2) {
        T other = __shfl_down_sync(0xffffffffu, value, distance);
        value = IS_MAX ? maximum(value, other) : value + other;
    }
    T* warps = (T*)shared;
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();  // every warp has written
    value = warps[0];
    for (unsigned w = 1; w < blockDim.x / 32; w++)
        value = IS_MAX ? maximum(value, warps[w]) : value + warps[w];
    __syncthreads();  // every thread has read, so the next call may write
    return value;
}

// Record an invalid value for the host to raise. `error_flag` is a code, the value and its limit.
__device__ inline void report_error(integer* error_flag, integer code, integer value,
                                    integer limit) {
    if (atomicCAS((unsigned long long*)error_flag, 0ull, (unsigned long long)code) == 0) {
        error_flag[1] = value;
        error_flag[2] = limit;
    }
}
