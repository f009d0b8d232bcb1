#pragma once

#include <algorithm>
#include <deque>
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
  Buffer<BFloatBlock> bfloats;
};

// The kernels, threads and scratch space that a target and its drafters share.
// An operation holds `mutex` while it uses them.
struct Device {
  Device(const std::string& instruction_set, int threads, const Topology& topology = {})
      : kernels(kernels_for(instruction_set)), pool(checked(threads, topology), topology), arena(pool.nodes()), thread_operands(2 * threads),
        thread_scratch(threads), thread_panels(threads) {}

  static int checked(int threads, const Topology& topology) {
    require(threads >= 1 && topology.size() <= static_cast<size_t>(threads), "a device needs a thread for each node");
    for (const std::vector<int>& node : topology)
      require(!node.empty() && std::all_of(node.begin(), node.end(), [](int each) { return each >= 0 && each < 1 << 20; }), "a node needs processors");
    return threads;
  }

  const KernelTable& kernels;
  ThreadPool pool;
  std::mutex mutex;
  WeightArena arena;
  const MatrixUnitTable* matrix_unit = nullptr;  // while it may be used
  // The bytes for repacked copies of experts that stay in their file, and what copies of them all would take.
  size_t expert_room = 0;
  std::atomic<size_t> mapped_expert_bytes{0};
  std::deque<OperandStorage> inputs;  // one for each form that a job's matrices need
  OperandStorage hidden;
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
