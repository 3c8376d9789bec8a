"""Every threshold that trades one way of computing a result against another.

These values change speed and memory use. They change a result only by rounding, and
none affects the plan of the multi-start search. A name that ends in `_NS` is a duration in
nanoseconds, and one that ends in `_SIZE` is a count of float64 values.
"""

#: Converts `Density.cost` and `TransitionTable.estimate_step_cost` to a duration.
COST_UNIT_NS = 1.0

# Blocks and tasks.
BUFFER_SIZE = 1 << 17  #: Of a block's widest buffer: fits in cache, and amortizes call overhead.
FUSED_BUFFER_SIZE = 1 << 14  #: The same, where blocks run in one call.
MAX_BUFFER_SIZE = 1 << 21  #: Of a buffer, when chunks must be long.
MAX_IDLE_WORKSPACE_BYTES = 96 << 20
MIN_TASK_NS = 100_000  #: Below this, waking a thread costs more than it saves.
MAX_BLOCK_NS = 100_000_000  #: KeyboardInterrupt is handled between blocks.
MAX_TASK_COUNT = 256
MIN_SORTED_CHUNK_COUNT = 8192  #: Of a part that is sorted alone, in units of the longest chunk.
E_STEP_TIME_FACTOR = 3  #: Over a forward pass.
STATISTIC_MERGE_NS = 96  #: Work that a task must have for each statistic that it allocates.
MIN_PARALLEL_RUN_NS = 300_000  #: Of an EM update. Below this, restarts contend for the GIL.
MAX_REPEATED_NS = 10_000_000  #: Of a forward pass. Up to this, the calls of an E-step are kept.
MAX_REPEATED_SIZE = 1 << 16  #: Of the statistics and the chunk table of such an E-step.
MAX_SCORING_TASK_COUNT = 64  #: Of a pass with no recursion.
MAX_TRANSCRIPT_TASK_COUNT = 32
TRANSCRIPT_BATCH_SIZE = 1 << 19  #: Steps times states.
TAGGING_BATCH_SIZE = 8192  #: Words.

# Splitting sequences into chunks.
MIN_SPLIT_STEP_COUNT = 64
MIN_SPLIT_NS = 200_000
SINGLE_LANE_STEP_NS = 10  #: The extra cost of a step whose chunk runs alone.
MIN_CHUNK_COUNT = 16  #: Fills the lanes of two threads. It must not depend on the thread count.
MAX_CHUNK_NS = 10_000_000
MAX_WARMUP_ROUNDS = 3  #: Passes over all chunks, beyond which a single lane is faster.
MAX_SPECULATIVE_PASSES = 3  #: The same, where no probe has shown that the filter mixes.
MAX_UNSPLIT_LENGTH = 512  #: Sequences up to this long stay whole, if there are enough of them.
CHUNK_TO_WARMUP_RATIO = 6
SEQUENCE_TO_PROBE_RATIO = 24
MIN_PROBE_LENGTH = 32
MAX_PROBE_LENGTH = 512  #: If mixing takes more steps, transfer matrices are faster.
MIN_PROBE_NS = 4_000_000  #: Of a sequence that is probed although its chain is not primitive.
MAX_TRANSFER_CHUNK_LENGTH = 4096
MAX_TRANSFER_STATE_COUNT = 7
MAX_VITERBI_TRANSFER_STATE_COUNT = 13
MIN_TRANSFER_STEPS_PER_STATE = 5000

# Choosing a kernel.
MIN_DENSE_EDGE_FRACTION = 1 / 8  #: From here, multiplying by the zeros is faster than skipping.
MAX_SPECIALIZED_STATE_COUNT = 5  #: Up to this many, large input has recursions for its state count.
MIN_SPECIALIZED_STEP_COUNT = 200_000
MAX_CACHED_EDGE_COUNT = 4096  #: Up to this many, the layout of a table's edges is kept.
MAX_PRIMITIVITY_TEST_STATE_COUNT = 64
MAX_SCALAR_TRACEBACK_STATE_COUNT = 16  #: For a chunk that runs alone.
MAX_INCREMENTAL_NS = 30_000  #: Of a stream update in log space. A longer one runs as a batch pass.
INCREMENTAL_STEP_NS = 20  #: The extra cost of each of its steps.
MAX_DENSE_ELIMINATION_STATE_COUNT = 256  #: Above this, a sparse chain is eliminated as a band.

# The GPU.
GPU_BUFFER_FRACTION = 1 / 16  #: Of its memory, for a block's widest buffer.
MAX_GPU_BUFFER_SIZE = 1 << 30
GPU_VALIDATION_SIZE = 1 << 25
GPU_CHUNK_COUNT = 16384  #: About as many as fill it.
MIN_GPU_CHUNK_LENGTH = 64
GPU_WARMUP_LENGTH = 64
MAX_GPU_ROUNDS = 5  #: Runs of mismatched chunks, after which the chunks grow.
MAX_GPU_TRANSFER_STATE_COUNT = 16
GPU_TILE_SIZE = 1024  #: Of a kernel with no recursion.
GPU_TRACEBACK_TILE_SIZE = 32
MAX_GPU_GROUP_COUNT = 512  #: Of partial sums over steps.
MAX_GPU_PARTIAL_SIZE = 1 << 24
MIN_GPU_GATHER_WIDTH = 64  #: For `index_select`, which gives each row a thread block.
GPU_RUN_LENGTH = 256  #: Steps of one symbol that a thread sums.
#: By the state count of a dense matrix, rounded up to a power of 2: the fields of
#: `cuda.packed_table.Tiling`. A larger matrix runs one step in each launch.
GPU_SCALED_TILINGS = {
    4: (8, 4, 4, 1, 3),
    8: (8, 8, 8, 1, 3),
    16: (8, 16, 16, 2, 3),
    32: (8, 32, 32, 4, 3),
    64: (16, 64, 64, 4, 3),
    128: (8, 128, 128, 8, 3),
}
GPU_LOG_TILINGS = {
    2: (16, 2, 2, 1, 3),
    4: (8, 4, 4, 1, 3),
    8: (4, 8, 8, 1, 3),
    16: (4, 16, 16, 1, 3),
    32: (2, 32, 16, 1, 1),
    64: (2, 64, 16, 1, 1),
}
GPU_PRODUCT_TILING = (8, 64, 8, 1)  #: Of a larger matrix's product in log space or max-plus.
MAX_GPU_STEP_TILE_SIZE = 512  #: Of the states that are scored at a time after such a product.

# Compiled into kernels. Modules import these by name, so that a value that is patched at run time
# neither reaches the disk cache nor disagrees with the size of a buffer.
MIN_LANE_OCCUPANCY = 2.5  #: Eight lanes cost about as much as this many chunks that run alone.
RADIX_BIT_COUNT = 10  #: Of the chunk lengths, sorted in one pass.
FAR_PREFETCH_DISTANCE = 512  #: In steps, for narrow rows, of which one in each tile is prefetched.
NEAR_PREFETCH_DISTANCE = 32  #: In steps, for wide rows, of which each is prefetched.
MAX_CACHED_TABLE_SIZE = 1 << 15  #: The rows of a larger table are prefetched.
MAX_SELECTED_STATE_COUNT = 4  #: Up to this many, selections are faster than a permutation on AVX2.
MAX_UNPACKED_WIDTH = 12  #: A cross product reads tiles of up to this many columns in place.
PACKING_DEPTH = 64  #: Tiles packed at a time, so that one strip stays in the L1 cache.
PAIR_PRODUCT_DEPTH = 16  #: Tiles of a sparse product that are summed at a time.
PACKING_WIDTH = 64  #: Columns of the right operand packed at a time: a multiple of 4.
SAMPLING_CHUNK_COUNT = 8  #: Chunks of one path that are sampled interleaved, to hide latency.
MIN_SAMPLING_CHUNK_LENGTH = 32
