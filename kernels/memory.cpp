#include "memory.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace spec {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kRegionBytes = size_t{64} << 20;

struct RegionOwner {
  Region region;
  void operator()(uint8_t* start) const { ::operator delete(start, std::align_val_t{kHugePage}); }
};

std::shared_ptr<uint8_t> new_region(size_t bytes) {
  void* region = ::operator new(bytes, std::align_val_t{kHugePage});
#ifdef __linux__
  madvise(region, bytes, MADV_HUGEPAGE);  // a hint: failure costs a little speed
#endif
  uint8_t* start = static_cast<uint8_t*>(region);
  return {start, RegionOwner{{start, bytes}}};
}

}  // namespace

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
  if (bytes > kRegionBytes / 2) return allocate_alone(bytes);
  std::shared_ptr<uint8_t> region = region_.lock();
  if (!region || used_ + bytes > kRegionBytes) {
    region_ = region = new_region(kRegionBytes);
    used_ = 0;
  }
  used_ += bytes;
  return {region, region.get() + used_ - bytes};
}

}  // namespace spec
