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

// One query head of one row. Its context is cache slots [first, direct), then the slots in `tail`.
struct Query {
  int first, direct;
  int tail_length;
  const int* tail;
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
struct AttentionTask {
  const uint8_t* const* pages;
  size_t head_offset;
  EntryLayout keys, values;
  int head_size;
  int padded_size;  // head_size rounded up to 32
  int count;
  const Query* queries;
  const float* vectors;  // [count][padded_size], already scaled
  float* scores;         // scratch, [count][score_stride]
  int score_stride;      // past every slot's page
  float* page;           // scratch, [64 * padded_size]
  float* output;         // [count][padded_size]
};

// Writes out[row][32] for one panel.
using PanelProduct = void (*)(const uint8_t* panel, const Codebook& codebook, const Operand& input, float* out);

struct KernelTable {
  const char* name;
  PanelProduct product[kFormatCount];
  void (*rms_norm)(const float* x, const float* weight, float epsilon, int size, float* out);
  // Block b goes to out[b * stride].
  void (*quantize)(const float* x, int blocks, int zero, int groups, InputBlock* out, int stride);
  // gate = silu(gate) * up, for a multiple of 32 values.
  void (*silu_gate)(float* gate, const float* up, int size);
  void (*to_halves)(const float* x, int size, Half* out);
  void (*attend)(const AttentionTask& task);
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
