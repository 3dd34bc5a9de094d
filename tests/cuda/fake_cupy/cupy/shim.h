// The subset of CUDA needed to run a kernel on the CPU, with a fiber for each thread of a block.
//
// Warps run one at a time, each up to its next barrier, and in the opposite order in the next
// block. So a missing barrier causes a read that is too early or too late, and an incorrect result.
#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <type_traits>
#include <ucontext.h>
#include <utility>

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(threads) __attribute__((noinline))

static struct { unsigned x, y; } threadIdx, blockIdx, blockDim, gridDim;
double shared[(228 << 10) / 8 + 64];

namespace emulator {
enum State { RUNNING, AT_SHUFFLE, AT_BARRIER, DONE };
const int MAX_THREADS = 512, STACK_BYTES = 64 << 10;  // MAX_THREADS matches __launch_bounds__
static struct {
    jmp_buf jump_buffer;
    State state;
    bool is_created, buffer_index;
    double shuffle_values[2];
} fibers[MAX_THREADS];
static jmp_buf scheduler;
static void (*body)();
static char** arguments;

static void suspend(State state) {
    fibers[threadIdx.x].state = state;
    if (!_setjmp(fibers[threadIdx.x].jump_buffer)) _longjmp(scheduler, 1);
}

static void run_fiber() {
    for (;;) body(), suspend(DONE);
}

static void __attribute__((noinline)) resume(unsigned thread) {
    threadIdx.x = thread;
    if (_setjmp(scheduler)) return;
    if (fibers[thread].is_created) _longjmp(fibers[thread].jump_buffer, 1);
    static ucontext_t context;
    fibers[thread].is_created = true;
    getcontext(&context);
    context.uc_stack.ss_sp = malloc(STACK_BYTES);
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, run_fiber, 0);
    setcontext(&context);
}

static const char* run_block(bool reverse) {
    const unsigned n = blockDim.x, last_thread = reverse ? n - 1 : 0;
    for (;;) {
        for (unsigned warp = 0; warp < n; warp += 32) {
            const unsigned first = reverse ? last_thread - warp : warp;
            do {
                for (unsigned i = 0; i < 32; i++) resume(reverse ? first - i : first + i);
                if (fibers[first].state != fibers[first ^ 31].state) return "a warp diverged";
            } while (fibers[first].state == AT_SHUFFLE);
        }
        for (unsigned i = 1; i < n; i++)
            if (fibers[i].state != fibers[0].state) return "only some threads reached a barrier";
        if (fibers[0].state == DONE) return nullptr;
    }
}

template <typename T> constexpr char get_kind() {
    return std::is_pointer_v<T> ? 'p' : std::is_integral_v<T> ? 'i'
        : std::is_class_v<T> ? 's' : 'f';
}

template <typename T> T read(const char* bytes) {
    T value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

template <typename... A, size_t... I> void apply(void (*kernel)(A...), std::index_sequence<I...>) {
    kernel(read<A>(arguments[I])...);
}

template <typename... A> void call(void (*kernel)(A...)) {
    apply(kernel, std::index_sequence_for<A...>());
}

template <typename... A>
const char* launch(void (*)(A...), unsigned bytes, const char* kinds, const int* sizes) {
    const char expected_kinds[] = {get_kind<A>()..., 0};
    const int expected_sizes[] = {sizeof(A)...};
    if (strcmp(kinds, expected_kinds) || memcmp(sizes, expected_sizes, sizeof expected_sizes))
        return "the arguments are not of the number, kinds and sizes that the kernel declares";
    if (blockDim.x > MAX_THREADS || blockDim.x % 32) return "invalid block size";
    static bool reverse;
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
            unsigned char* memory = (unsigned char*)shared;
            memset(memory, 0xff, bytes + 512);  // NaN, followed by a guard region
            if (const char* error = run_block(reverse = !reverse)) {
                for (auto& fiber : fibers) fiber.is_created = false;
                return error;
            }
            for (unsigned i = bytes; i < bytes + 512; i++)
                if (memory[i] != 0xff) return "a write went past the end of shared memory";
        }
    return nullptr;
}
}  // namespace emulator

static void __syncthreads() { emulator::suspend(emulator::AT_BARRIER); }

template <typename T> T __shfl_down_sync(unsigned, T value, int distance) {
    using emulator::fibers;
    // double-buffered, so that a lane doesn't overwrite a value that is still unread
    const bool buffer_index = fibers[threadIdx.x].buffer_index ^= 1;
    fibers[threadIdx.x].shuffle_values[buffer_index] = value;
    emulator::suspend(emulator::AT_SHUFFLE);
    return threadIdx.x % 32 + distance < 32
        ? fibers[threadIdx.x + distance].shuffle_values[buffer_index] : value;
}

template <typename T> T atomicCAS(T* address, T expected, T value) {
    const T old = *address;
    if (old == expected) *address = value;
    return old;
}

#define EXPORT(kernel)                                                                          \
    extern "C" const char* emulate(int x, int y, int threads, int bytes, const char* kinds,     \
                                   const int* sizes, char** values) {                           \
        gridDim = {(unsigned)x, (unsigned)y}, blockDim = {(unsigned)threads, 1};                \
        emulator::arguments = values, emulator::body = [] { emulator::call(kernel); };          \
        return emulator::launch(kernel, bytes, kinds, sizes);                                   \
    }
