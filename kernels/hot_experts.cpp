#include "hot_experts.h"

namespace spec {
namespace {

constexpr int kHalfLife = 256;  // in passes
// Experts that are used about as often must not keep trading places.
constexpr float kLead = 1.25f, kLeastLead = 4;
// Pages that were read so few passes ago are still in memory, and asking for them would only cost time.
constexpr int kRecentPasses = 32;

}  // namespace

HotExperts::HotExperts(std::shared_ptr<Device> device, std::vector<Expert> routed)
    : device_(std::move(device)), experts_(std::move(routed)), records_(experts_.size()) {
  for (const Expert& expert : experts_) {
    for (int part = 0; part < 3; part++) {
      const Matrix &matrix = *expert[part], &first = *experts_[0][part];
      // One expert's memory must be able to serve another.
      require(matrix.borrowed() == first.borrowed() && (!matrix.borrowed() || matrix.bytes() == first.bytes()), "experts in a file must be alike");
      if (matrix.borrowed()) bytes_ += matrix.bytes();
    }
  }
  device_->mapped_expert_bytes += bytes_;
}

void HotExperts::ask_for_pages(const std::vector<int>& chosen) const {
  std::vector<const Matrix*> wanted;
  for (const int expert : chosen) {
    const Record& record = records_[expert];
    if (record.held || (record.last_pass && passes_ - record.last_pass <= kRecentPasses)) continue;
    for (const MatrixPtr& matrix : experts_[expert]) wanted.push_back(matrix.get());
  }
  device_->pool.run(static_cast<int>(wanted.size()), [&](int index, int) { wanted[index]->ask_for_pages(); });
}

// `replaced` is -1 if there is room.
void HotExperts::hold(int expert, int replaced) {
  for (int part = 0; part < 3; part++)
    if (experts_[expert][part]->borrowed()) experts_[expert][part]->hold(replaced < 0 ? nullptr : experts_[replaced][part].get());
  records_[expert].held = true;
  if (replaced < 0) held_++;
  else records_[replaced].held = false;
}

void HotExperts::note(const std::vector<int>& chosen) {
  if (++passes_ % kHalfLife == 0)
    for (Record& record : records_) record.uses /= 2;
  ask_for_pages(chosen);
  const double room = static_cast<double>(device_->expert_room) / device_->mapped_expert_bytes * records_.size();
  int rising = -1;
  for (const int expert : chosen) {
    Record& record = records_[expert];
    record.uses++, record.last_pass = passes_;
    if (record.held) continue;
    if (held_ + 1 <= room) hold(expert, -1);
    else if (rising < 0 || record.uses > records_[rising].uses) rising = expert;
  }
  if (rising < 0 || held_ == 0) return;
  const auto weakest = std::min_element(records_.begin(), records_.end(), [](const Record& a, const Record& b) {
    return a.held != b.held ? a.held : a.uses < b.uses;
  });
  if (records_[rising].uses > kLead * weakest->uses + kLeastLead) hold(rising, static_cast<int>(weakest - records_.begin()));
}

std::vector<int> HotExperts::held() const {
  std::vector<int> numbers;
  for (size_t expert = 0; expert < records_.size(); expert++)
    if (records_[expert].held) numbers.push_back(static_cast<int>(expert));
  return numbers;
}

}  // namespace spec
