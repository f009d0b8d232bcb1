// The routines that exist once per instruction set.
//
// Files under isa/ are built with wider instructions than the rest. They include only plain data
// and static functions, since the linker would be free to pick their copy of anything shared.
#pragma once

#include "attention_task.h"
#include "half.h"
#include "tile_format.h"

namespace spec {

constexpr int kScanValues = 64;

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

// Writes out[row][32] for one panel. With quantized weights, it adds to what is there.
using PanelProduct = void (*)(const uint8_t* panel, const Codebook& codebook, const Operand& input, float* out);

struct KernelTable {
  const char* name;
  PanelProduct product[kFormatCount];
  // Makes `count` tiles of a panel, from the tile `first` on. `source` has its 32 rows as they are in a file.
  void (*repack[kFileLayoutCount])(const uint8_t* source, size_t row_bytes, int first, int count, uint8_t* tiles);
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
  // These two take whole blocks of 32, and return the step of their codes.
  Half (*round_entry)(const Half* values, int size, int16_t* codes);
  float (*round_query)(const float* values, int size, int16_t* codes);
  // Writes each query's result for a chunk of positions: `width` sums, and then their Softmax.
  void (*attend)(const AttentionTask& task, int chunk, float* out);
  // Adds one such result to another.
  void (*merge_chunk)(float* sums, const float* added, int width);
  // The start of the first run of kScanValues that may hold a value over `floor`, or of the short last run.
  int64_t (*skip_below)(const float* values, int64_t first, int64_t size, float floor);
  // Reads a multiple of 256 bytes as fast as it can, and returns something that depends on them all.
  float (*read)(const uint8_t* bytes, size_t size);
};

struct MatrixUnitTable {
  PanelProduct product[kFormatCount];  // of the quantized formats
  void (*to_bfloats)(const float* x, int blocks, BFloatBlock* out, int stride);
};

const MatrixUnitTable& amx_kernels();
const MatrixUnitTable& plain_unit_kernels();  // the same arithmetic without the instructions, for tests

const KernelTable& portable_kernels();
const KernelTable& neon_kernels();
const KernelTable& avx2_kernels();
const KernelTable& avx512_kernels();

}  // namespace spec
