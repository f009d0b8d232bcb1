// What each file under isa/ needs before it defines its vectors.
//
// Such a file supplies, in an unnamed namespace: kLanes; the types Floats and Words with their
// operations; Dot, which sums products of codes; and how many values to keep in registers.
// kPrefetchBytes should cover the latency of memory at one core's bandwidth, and kBusyPrefetchBytes is for
// a product of several rows. Up to kLateRows rows go together, with each weight unpacked as it is used.
// look_up(table, codes) takes each byte's low nibble to one of 16 bytes, or to 0 if its top bit is set.
// add_byte_pairs gives each half of a word the sum of its two bytes, and gather takes each word to one of a table.
// Some operations take a word as two signed halves: PairSums adds up their products, for kPairRows rows at a time;
// to_high_bytes fills each half's top with a byte; and scale_shorts gives a * b / 2^15, rounded.
// load_columns(p, stride, out) reads four words at each of kLanes places, and gives word i of them all in out[i].
// The file then includes simd/kernels.h, which is written in those terms alone.
#pragma once

#include <math.h>

#include "kernel_table.h"

#if defined(_MSC_VER) && !defined(__clang__)
#define SPEC_INLINE __forceinline
#define SPEC_INLINED
#define SPEC_APART __declspec(noinline)
#define SPEC_UNROLL
#else
#define SPEC_INLINE inline __attribute__((always_inline))
#define SPEC_INLINED __attribute__((always_inline))  // of a lambda
#define SPEC_APART __attribute__((noinline))
#define SPEC_UNROLL _Pragma("GCC unroll 16")
#endif
