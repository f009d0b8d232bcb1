// Of a layer's experts that stay in their file, keeps those that are used most repacked. It changes no result.
#pragma once

#include <array>

#include "product.h"

namespace spec {

using Expert = std::array<MatrixPtr, 3>;  // gate, up, down

class HotExperts {
 public:
  // The layer gets its share of the device's `expert_room`.
  HotExperts(std::shared_ptr<Device> device, std::vector<Expert> routed);
  HotExperts(const HotExperts&) = delete;
  ~HotExperts() { device_->mapped_expert_bytes -= bytes_; }

  int size() const { return static_cast<int>(experts_.size()); }
  bool any() const { return bytes_ > 0; }
  // Call it with a pass's experts as soon as they are known. The caller holds the device's mutex.
  void note(const std::vector<int>& chosen);
  std::vector<int> held() const;

 private:
  struct Record {
    float uses = 0;        // passes, of which the old ones fade
    int64_t last_pass = 0;  // 0 for none
    bool held = false;
  };
  void ask_for_pages(const std::vector<int>& chosen) const;
  void hold(int expert, int replaced);

  std::shared_ptr<Device> device_;
  std::vector<Expert> experts_;
  std::vector<Record> records_;
  size_t bytes_ = 0;  // that holding them all would take
  int held_ = 0;
  int64_t passes_ = 0;
};

}  // namespace spec
