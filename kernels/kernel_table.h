// The routines that exist once per instruction set.
//
// Files under isa/ are built with wider instructions than the rest. They include only plain data
// and static functions, since the linker would be free to pick their copy of anything shared.
#pragma once

#include "half.h"
#include "tile_format.h"

namespace spec {

constexpr int kPagePositions = 64;
constexpr int kScanValues = 64;
constexpr int kStrip = 16;  // floats in a cache line, and in the widest vector

// One query head of one row. Its context is cache seats [0, direct), then the seats in `tail`.
// It sees that context from the position `first` on.
struct Query {
  int first, direct;
  int tail_length;
  const int* tail;
  const float* sink = nullptr;  // a score that takes part in the softmax, and has no value
};

// One head's key or value at one position: some float16 numbers, and then some bytes.
// With 16 bits, the numbers are the entry. With 8 or 4, each is the scale of a block of 32 codes,
// which are signed bytes, or nibbles plus 8 with codes i and i + 16 in one byte.
struct EntryLayout {
  int bits, halves, codes;
  int bytes = 2 * halves + codes;
};

// Queries that read the same key/value head. A page holds, for each such head, the keys transposed
// (numbers [halves][64], then bytes [codes][64]), and then the values' entries one after another.
// A latent cache has values only, which are their own keys.
struct AttentionTask {
  const uint8_t* const* pages;
  size_t head_offset;
  EntryLayout keys, values;
  int head_size;
  int padded_size;  // head_size rounded up to 32
  int count;
  const Query* queries;
  const float* vectors;  // already scaled: [count][padded_size], or if latent [count / kStrip][head_size][kStrip]
  float* scores;         // scratch, [count][score_stride]
  int score_stride;      // past every seat's page
  float* page;           // scratch, [64 * (padded_size + kStrip)]
  float* output;         // [count][padded_size]
  int first_seat = 0;    // a page's start, at or before every query's `first` and `direct`
  float soft_cap = 0;    // scores become cap * tanh(score / cap); 0 leaves them
};

// One row's visit to kStrip columns of a delta net's matrix, [size][kStrip].
// The matrix first takes an earlier row's update, decay * matrix + old_key x change.
struct DeltaStep {
  const float* source;
  float* target;  // for the updated matrix; may be the source, or null
  int size;
  const float* old_key;  // null for no update
  const float* change;
  float decay;
  const float* key;  // null for no reading
  const float* query;
  float* recalled;  // [key, query][kStrip]: each times the matrix
};

// Writes out[row][32] for one panel.
using PanelProduct = void (*)(const uint8_t* panel, const Codebook& codebook, const Operand& input, float* out);

struct KernelTable {
  const char* name;
  PanelProduct product[kFormatCount];
  void (*rms_norm)(const float* x, const float* weight, float epsilon, int size, float* out);
  // Block b goes to out[b * stride].
  void (*quantize)(const float* x, int blocks, int zero, int groups, InputBlock* out, int stride);
  // gate = silu(gate) * up, for a multiple of kStrip values.
  void (*silu_gate)(float* gate, const float* up, int size);
  // The same with GELU, in its tanh form.
  void (*gelu_gate)(float* gate, const float* up, int size);
  // The same with gpt-oss's clamped form, which spec/kernels/operations.py gives.
  void (*clamped_gate)(float* gate, const float* up, int size);
  // The sizes of the next four are multiples of kStrip. This is cap * tanh(values / cap).
  void (*cap_softly)(float* values, int size, float cap);
  // values *= sigmoid(gates)
  void (*sigmoid_gate)(float* values, const float* gates, int size);
  float (*dot)(const float* a, const float* b, int size);
  // silu of the sum over offsets of inputs[offset] * weights[offset][size].
  void (*convolve)(const float* const* inputs, const float* weights, int filter_size, int size, float* out);
  void (*delta_step)(const DeltaStep& step);
  void (*to_halves)(const float* x, int size, Half* out);
  void (*attend)(const AttentionTask& task);
  // Latent attention's three stages, each over a range: of seats from a page's start, of queries, and of
  // output columns in multiples of 32.
  void (*score_latent)(const AttentionTask& task, int first, int end);
  void (*weigh)(const AttentionTask& task, int first, int end);
  void (*blend)(const AttentionTask& task, int first, int end);
  // The start of the first run of kScanValues that may hold a value over `floor`, or of the short last run.
  int64_t (*skip_below)(const float* values, int64_t first, int64_t size, float floor);
  // Reads a multiple of 256 bytes as fast as it can, and returns something that depends on them all.
  float (*read)(const uint8_t* bytes, size_t size);
};

const KernelTable& portable_kernels();
const KernelTable& neon_kernels();
const KernelTable& avx2_kernels();
const KernelTable& avx512_kernels();

}  // namespace spec
