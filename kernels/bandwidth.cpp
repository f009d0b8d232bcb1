#include "bandwidth.h"

#include <algorithm>
#include <chrono>

namespace spec {

namespace {

constexpr size_t kPiece = size_t{1} << 18;

// Memory in which each node holds a slice.
class Probe {
 public:
  Probe(Device& device, size_t bytes) : device_(device), each_(static_cast<int>(bytes / kPiece / device.pool.nodes())) {
    require(bytes / kPiece < 1u << 30 && each_ > 0, "the size is out of range");
    memory_ = WeightArena(device.pool.nodes()).allocate(bytes);
    // Pages that differ cannot be merged by the system.
    device.pool.run_at_home(each_, [&](int node, int piece, int) {
      uint64_t* words = reinterpret_cast<uint64_t*>(at(node, piece));
      for (size_t i = 0; i < kPiece / 8; i++) words[i] = reinterpret_cast<uintptr_t>(words + i);
    });
  }

  // Of the nodes from `first` to `end` together.
  double bandwidth(int first, int end, int repeats) const {
    using Clock = std::chrono::steady_clock;
    double best = 0;
    for (int repeat = 0; repeat < repeats; repeat++) {
      const Clock::time_point start = Clock::now();
      device_.pool.run_at_home(each_, [&](int node, int piece, int) {
        if (node >= first && node < end) device_.kernels.read(at(node, piece), kPiece);
      });
      best = std::max(best, kPiece * each_ * (end - first) / std::chrono::duration<double>(Clock::now() - start).count());
    }
    return best;
  }

 private:
  uint8_t* at(int node, int piece) const { return memory_.get() + (static_cast<size_t>(node) * each_ + piece) * kPiece; }

  Device& device_;
  int each_;
  std::shared_ptr<uint8_t> memory_;
};

}  // namespace

double read_bandwidth(Device& device, size_t bytes, int repeats) {
  std::lock_guard<std::mutex> lock(device.mutex);
  return Probe(device, bytes).bandwidth(0, device.pool.nodes(), repeats);
}

std::vector<double> node_bandwidths(Device& device, size_t bytes, int repeats) {
  std::lock_guard<std::mutex> lock(device.mutex);
  const Probe probe(device, bytes);
  std::vector<double> each;
  for (int node = 0; node < device.pool.nodes(); node++) each.push_back(probe.bandwidth(node, node + 1, repeats));
  return each;
}

}  // namespace spec
