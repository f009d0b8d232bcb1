#pragma once

#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "dispatch.h"
#include "memory.h"
#include "thread_pool.h"

namespace spec {

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// Room for the rows that one matrix multiplies.
struct OperandStorage {
  Buffer<float> values;
  Buffer<InputBlock> blocks;
};

// The kernels, threads and scratch space that a target and its drafters share.
// An operation holds `mutex` while it uses them.
struct Device {
  Device(const std::string& instruction_set, int threads)
      : kernels(kernels_for(instruction_set)), pool(checked(threads)), thread_operands(2 * threads),
        thread_scratch(threads), thread_panels(threads) {}

  static int checked(int threads) {
    require(threads >= 1, "a device needs a thread");
    return threads;
  }

  const KernelTable& kernels;
  ThreadPool pool;
  std::mutex mutex;
  WeightArena arena;
  OperandStorage operands[3];
  std::vector<OperandStorage> thread_operands;  // [first or second][thread]
  Buffer<float> shared_scratch;
  std::vector<Buffer<float>> thread_scratch;
  std::vector<Buffer<uint8_t>> thread_panels;  // for matrices that stay in their file
};

struct Norm {
  std::vector<float> weight;
  float epsilon;
};

}  // namespace spec
