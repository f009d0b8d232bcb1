#pragma once

#include <memory>
#include <string>
#include <vector>

#include "device.h"
#include "weight_types.h"

namespace spec {

// The memory that a repacked matrix takes.
size_t packed_bytes(const std::string& type, size_t rows, size_t columns);

// A codebook's grid. All the matrices of a type share one, which so stays in the processor's cache.
struct Grid {
  std::vector<uint32_t> words;
};

// Weights [rows][columns], still quantized. They are filled in by `append`, or else by `borrow`.
class Matrix {
 public:
  // `grid` is empty unless the type has one.
  Matrix(std::shared_ptr<Device> device, const std::string& type, int rows, int columns, std::shared_ptr<Grid> grid);

  // Repacks the next rows from their bytes in a GGUF: whole panels, or all that is left.
  void append(const uint8_t* bytes, size_t size);
  // Leaves all the rows where they are, such as in a mapped file, and repacks a panel each time it is used.
  void borrow(const uint8_t* bytes, size_t size);
  bool complete() const { return filled_ == rows; }

  // For borrowed rows. The caller of `hold` has the device's mutex.
  bool borrowed() const { return borrowed_ != nullptr; }
  void ask_for_pages() const;
  // Keeps a repacked copy, in the memory of the copy that `replaced` gives up, or else in new memory.
  void hold(Matrix* replaced);

  // The rows from `first`, which starts a panel, to `end`. It shares this matrix's memory.
  std::shared_ptr<Matrix> part(int first, int end) const;

  // The exact float values of some rows: an embedding look-up.
  Rows take(const std::vector<int>& indices) const;
  // The same for one row, on that thread of the device.
  void read_row(int index, int thread, float* out) const;

  // All the panels, for another device to use.
  void read_panels(uint8_t* out, size_t size) const;
  // Where the panels are, and the region around them. They are null if the rows are borrowed.
  uint8_t* data() const { return data_.get(); }
  Region region() const { return region_of(data_); }
  size_t bytes() const { return panels() * panel_bytes_; }

  int panels() const { return (rows + kPanelRows - 1) / kPanelRows; }
  // The panels that a node holds start here, and end where the next node's start.
  int slice_start(int node) const { return share_start(panels(), node, device_->pool.nodes()); }
  int longest_slice() const { return panels() - slice_start(device_->pool.nodes() - 1); }
  // Writes sums[row][32] for one panel, on that thread of the device.
  void multiply(int panel, int thread, const Operand& input, float* sums) const;
  Format format() const { return type.format; }

  const WeightType& type;
  const int rows, columns;

 private:
  // Valid until that thread of the device asks for another.
  const uint8_t* panel(int index, int thread) const;
  bool repacks_quickly(int panel) const { return type.file_layout != FileLayout::Other && (panel + 1) * kPanelRows <= rows; }
  void repack(const uint8_t* source, int first, int count, uint8_t* tiles) const;
  void pack(const uint8_t* source, int index, uint8_t* panel) const;
  void pack_all(const uint8_t* source, int first, int end, uint8_t* panels) const;

  std::shared_ptr<Device> device_;
  std::shared_ptr<Grid> grid_;
  Codebook codebook_;
  size_t panel_bytes_, source_panel_bytes_;
  std::shared_ptr<uint8_t> data_, copy_;
  const uint8_t* borrowed_ = nullptr;
  int filled_ = 0;
};

}  // namespace spec
