#include "memory.h"

#include <algorithm>

#ifndef _WIN32
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace spec {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kRegionBytes = size_t{64} << 20;

struct RegionOwner {
  Region region;
  void operator()(uint8_t* start) const { ::operator delete(start, std::align_val_t{kHugePage}); }
};

std::shared_ptr<uint8_t> new_region(size_t bytes, [[maybe_unused]] bool huge = true) {
  void* region = ::operator new(bytes, std::align_val_t{kHugePage});
#ifdef __linux__
  madvise(region, bytes, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);  // a hint: failure costs a little speed
#endif
  uint8_t* start = static_cast<uint8_t*>(region);
  return {start, RegionOwner{{start, bytes}}};
}

#ifndef _WIN32
void advise(const uint8_t* start, size_t bytes, int advice, size_t step) {
  static const uintptr_t page = sysconf(_SC_PAGESIZE);
  const uintptr_t first = reinterpret_cast<uintptr_t>(start), end = first + bytes;
  for (uintptr_t at = first / page * page; at < end; at += step) madvise(reinterpret_cast<void*>(at), std::min<size_t>(step, end - at), advice);
}
#endif

}  // namespace

void ask_for_pages([[maybe_unused]] const uint8_t* start, [[maybe_unused]] size_t bytes) {
#ifndef _WIN32
  advise(start, bytes, MADV_WILLNEED, 128 << 10);  // Linux may read no more than this for one call
#endif
}

void demote_pages([[maybe_unused]] const uint8_t* start, [[maybe_unused]] size_t bytes) {
#ifdef MADV_COLD
  advise(start, bytes, MADV_COLD, kRegionBytes);
#endif
}

Region region_of(const std::shared_ptr<uint8_t>& allocation) {
  const RegionOwner* owner = std::get_deleter<RegionOwner>(allocation);
  return owner ? owner->region : Region{};
}

std::shared_ptr<uint8_t> allocate_alone(size_t bytes) {
  if (bytes >= 4 * kHugePage) return new_region(round_up(bytes, kHugePage));
  const auto buffer = std::make_shared<Buffer<uint8_t>>(bytes);
  return {buffer, buffer->data()};
}

std::shared_ptr<uint8_t> WeightArena::allocate(size_t bytes) {
  bytes = round_up(bytes, 64);
  if (bytes > kRegionBytes / 2) return new_region(round_up(bytes, kHugePage), bytes / nodes_ >= 8 * kHugePage);
  std::shared_ptr<uint8_t> region = region_.lock();
  if (!region || used_ + bytes > kRegionBytes) {
    region_ = region = new_region(kRegionBytes, nodes_ == 1);
    used_ = 0;
  }
  used_ += bytes;
  return {region, region.get() + used_ - bytes};
}

}  // namespace spec
