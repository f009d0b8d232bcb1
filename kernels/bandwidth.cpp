#include "bandwidth.h"

#include <algorithm>
#include <chrono>

namespace spec {

double read_bandwidth(Device& device, size_t bytes, int repeats) {
  using Clock = std::chrono::steady_clock;
  constexpr size_t kPiece = size_t{1} << 18;
  require(bytes >= kPiece && bytes / kPiece < 1u << 30, "the size is out of range");
  const int pieces = static_cast<int>(bytes / kPiece);
  std::lock_guard<std::mutex> lock(device.mutex);
  const std::shared_ptr<uint8_t> memory = WeightArena().allocate(bytes);
  // Pages that differ cannot be merged by the system.
  device.pool.run(pieces, [&](int piece, int) {
    uint64_t* words = reinterpret_cast<uint64_t*>(memory.get() + piece * kPiece);
    for (size_t i = 0; i < kPiece / 8; i++) words[i] = piece * kPiece + i;
  });
  double best = 0;
  for (int repeat = 0; repeat < repeats; repeat++) {
    const Clock::time_point start = Clock::now();
    device.pool.run(pieces, [&](int piece, int) { device.kernels.read(memory.get() + piece * kPiece, kPiece); });
    best = std::max(best, pieces * kPiece / std::chrono::duration<double>(Clock::now() - start).count());
  }
  return best;
}

}  // namespace spec
