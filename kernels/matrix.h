#pragma once

#include <memory>
#include <string>
#include <vector>

#include "device.h"

namespace spec {

struct WeightType;

// The GGUF names of the types that a Matrix can hold.
std::vector<std::string> weight_types();

// Weights [rows][columns], repacked into panels (tile_format.h) and still quantized.
class Matrix {
 public:
  Matrix(std::shared_ptr<Device> device, const std::string& type, int rows, int columns);

  // Packs the next rows from their bytes in a GGUF: whole panels, or all that is left.
  void append(const uint8_t* bytes, size_t size);
  bool complete() const { return filled_ == rows; }

  // The exact float values of some rows: an embedding look-up.
  Rows take(const std::vector<int>& indices) const;

  int panels() const { return (rows + kPanelRows - 1) / kPanelRows; }
  const uint8_t* panel(int index) const { return data_.get() + index * panel_bytes_; }
  Format format() const;

  const int rows, columns;

 private:
  std::shared_ptr<Device> device_;
  const WeightType& type_;
  size_t panel_bytes_;
  std::shared_ptr<uint8_t> data_;
  int filled_ = 0;
};

}  // namespace spec
