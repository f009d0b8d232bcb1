// How keys and values lie in memory, and what the attention kernels are given.
//
// Both halves of attention are products of 16-bit integers, which processors make twice as fast as those of floats.
// An instruction multiplies a word's two halves and adds them up, so pages hold pairs, in strips of 16 words:
//
//   page:    for each head, its keys and then its values. A latent cache has values only, which are their own keys.
//   keys:    Half scales[][64 seats]; codes[seat / 16][unit / 2][seat % 16][unit % 2]
//   values:  Half scales[][64 seats]; codes[unit / 16][seat / 2][unit % 16][seat % 2]
//
// With 16 bits, a unit is an int16 and the entry's one scale is a power of two. The entry is rounded to float16 first,
// so it goes to a file of float16 and comes back unchanged. With 8 or 4 bits, a unit is a byte of GGUF's Q8_0 or Q4_0,
// each block of 32 codes has a scale, and a page is widened to 16 bits as it is read.
#pragma once

#include "tile_format.h"

namespace spec {

constexpr int kStrip = 16;  // words in a cache line, and in the widest vector
constexpr int kPagePositions = 64;
// Positions that share a softmax. Chunks are merged in order, so any thread may take any of them.
constexpr int kChunkPositions = 512;
// A 16-bit entry's codes are below 2^kCodeBits in size, which leaves a sum of products room in a word.
constexpr int kCodeBits = 13;

// One head's key or value at one position.
struct EntryLayout {
  int bits;  // 0 if there is none
  int size;  // a multiple of 32
  int scales = bits == 16 ? 1 : bits ? size / kBlockInputs : 0;
  int code_bytes = size * bits / 8;
  int bytes = 2 * scales + code_bytes;
};

// One query head of one row. Its context is cache seats [0, direct), then the seats in `tail`, which rise.
// It sees that context from the position `first` on.
struct Query {
  int first, direct;
  int tail_length;
  const int* tail;
  float scale = 0;  // of its codes. Scores are logarithms to the base 2.
};

// What follows a query's weighted sum of values. Its weights are 2^(score - largest), and `total` is their sum.
// If that is 0, the query saw nothing, and the sums mean nothing.
struct alignas(64) Softmax {
  float largest, total;
};
constexpr int kSoftmaxFloats = sizeof(Softmax) / sizeof(float);

// Queries that read the same key/value head.
struct AttentionTask {
  const uint8_t* const* pages;
  size_t head_offset;
  EntryLayout keys, values;
  int width;       // the first columns of a value, which are wanted; a multiple of 32
  float soft_cap;  // scores become cap * tanh(score / cap); 0 leaves them
  int count;
  const Query* queries;
  const int16_t* codes;  // [count][size]. For a latent, each block's channels i and i + 16 are a pair.

  // The rest is scratch.
  int stride;          // more than the seats that a chunk's positions can lie in, in whole pages
  int32_t* scores;     // [count][stride]
  float* steps;        // [keys', values'][stride]
  float* odds;         // [stride]
  int16_t* weights;    // [count][stride]
  float* scales;       // [count], of the weights
  int16_t* widened;    // [2][64][size]
};

}  // namespace spec
