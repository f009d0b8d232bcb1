// The routines that exist once per instruction set.
//
// Files under isa/ are built with wider instructions than the rest. They include only plain data
// and static functions, since the linker would be free to pick their copy of anything shared.
#pragma once

#include "half.h"
#include "tile_format.h"

namespace spec {

constexpr int kPagePositions = 64;

// One query head of one row. Its context is cache slots [0, direct), then the slots in `tail`.
struct Query {
  int direct;
  int tail_length;
  const int* tail;
};

// Queries that read the same key/value head. A page holds, for each such head,
// keys [head_size][64] and then values [64][padded_size].
struct AttentionTask {
  const Half* const* pages;
  size_t head_offset;
  int head_size;
  int padded_size;  // head_size rounded up to 32
  int count;
  const Query* queries;
  const float* vectors;  // [count][padded_size], already scaled
  float* scores;         // scratch, [count][score_stride]
  int score_stride;      // past every slot's page
  float* output;         // [count][padded_size]
};

// Writes out[row][32] for one panel.
using PanelProduct = void (*)(const uint8_t* panel, const Operand& input, float* out);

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
};

const KernelTable& portable_kernels();
const KernelTable& avx2_kernels();
const KernelTable& avx512_kernels();

}  // namespace spec
