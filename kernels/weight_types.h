// The types that weights have in files, and how each becomes panels (tile_format.h).
#pragma once

#include <string>
#include <vector>

#include "tile_format.h"

namespace spec {

struct WeightType {
  const char* name;  // as in GGUF
  Format format;
  int block_inputs, block_bytes;
  int row_prefix;  // bytes before a row's first block
  int rows_together;
  Codebook codebook;  // without its grid
  void (*pack)(const uint8_t* source, int rows, int columns, uint8_t* panel);
  void (*unpack)(const uint8_t* panel, const Codebook& codebook, int lane, int columns, float* out);
  FileLayout file_layout = FileLayout::Other;

  size_t row_bytes(size_t columns) const { return row_prefix + columns / block_inputs * block_bytes; }
  size_t grid_entries() const { return layout_of(format).run && layout_of(format).table ? size_t{1} << layout_of(format).entry_bits : 0; }
  size_t panel_bytes(size_t columns) const { return columns / layout_of(format).tile_inputs * layout_of(format).tile_bytes; }
};

const WeightType& find_type(const std::string& name);
std::vector<std::string> weight_types();

}  // namespace spec
