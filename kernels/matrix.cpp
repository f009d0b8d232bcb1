#include "matrix.h"

#include <algorithm>

namespace spec {

size_t packed_bytes(const std::string& type, size_t rows, size_t columns) {
  return (rows + kPanelRows - 1) / kPanelRows * find_type(type).panel_bytes(columns);
}

Matrix::Matrix(std::shared_ptr<Device> device, const std::string& name, int rows, int columns, std::shared_ptr<Grid> grid)
    : type(find_type(name)), rows(rows), columns(columns), device_(std::move(device)), grid_(std::move(grid)),
      codebook_(type.codebook), panel_bytes_(type.panel_bytes(columns)), source_panel_bytes_(kPanelRows * type.row_bytes(columns)) {
  require(rows > 0 && columns > 0 && rows < 1 << 30 && columns < 1 << 30, "a matrix's size is out of range");
  require(columns % type.block_inputs == 0 && rows % type.rows_together == 0, "a matrix must be whole blocks");
  require(grid_ && grid_->words.size() == type.grid_entries(), "the grid is not this type's");
  codebook_.grid = grid_->words.data();
  if (layout_of(type.format).pair_entries)
    for (int i = 0; i < 64; i++) codebook_.pairs[i / 32][i % 32] = codebook_.values[codebook_.grid[i % 32] >> i / 32 * 8 & 15];
}

void Matrix::pack(const uint8_t* source, int index, uint8_t* panel) const {
  const int lanes = std::min(kPanelRows, rows - index * kPanelRows);
  if (lanes < kPanelRows) std::memset(panel, 0, panel_bytes_);
  if (repacks_quickly(index)) repack(source, 0, columns / type.block_inputs, panel);
  else type.pack(source, lanes, columns, panel);
}

void Matrix::repack(const uint8_t* source, int first, int count, uint8_t* tiles) const {
  device_->kernels.repack[static_cast<int>(type.file_layout)](source, source_panel_bytes_ / kPanelRows, first, count, tiles);
}

void Matrix::multiply(int index, int thread, const Operand& input, float* sums) const {
  const PanelProduct product = (input.bfloats ? device_->matrix_unit->product : device_->kernels.product)[static_cast<int>(format())];
  std::fill_n(sums, kPanelRows * (input.bfloats ? round_up(input.rows, kUnitRows) : input.rows), 0.0f);
  if (!borrowed_ || copy_ || input.bfloats || !repacks_quickly(index)) return product(panel(index, thread), codebook_, input, sums);
  // In slabs, the repacked weights never leave L1, and memory goes on reading while they are multiplied.
  constexpr int kSlabInputs = 64;
  uint8_t* scratch = device_->thread_panels[thread].data();
  const int tiles = columns / type.block_inputs, step = std::max(1, kSlabInputs / type.block_inputs);
  Operand slab = input;
  for (int first = 0; first < tiles; first += step, slab.blocks += slab.columns / kBlockInputs * slab.rows) {
    const int count = std::min(step, tiles - first);
    repack(borrowed_ + index * source_panel_bytes_, first, count, scratch);
    slab.columns = count * type.block_inputs;
    product(scratch, codebook_, slab, sums);
  }
}

// `source` starts at the panel `first`.
void Matrix::pack_all(const uint8_t* source, int first, int end, uint8_t* panels) const {
  device_->pool.run_at_home(std::min(end - first, longest_slice()), [&](int node, int task, int) {
    const int index = std::max(first, slice_start(node)) + task;
    if (index < std::min(end, slice_start(node + 1))) pack(source + (index - first) * source_panel_bytes_, index, panels + index * panel_bytes_);
  });
}

void Matrix::append(const uint8_t* bytes, size_t size) {
  std::lock_guard<std::mutex> lock(device_->mutex);
  const size_t row_bytes = type.row_bytes(columns), left = rows - filled_;
  require(size == left * row_bytes || (size < left * row_bytes && size % source_panel_bytes_ == 0),
          "append takes whole panels, or all the remaining rows");
  if (!data_ && !borrowed_) data_ = device_->arena.allocate(panel_bytes_ * panels());
  const int count = static_cast<int>(size / row_bytes), first = filled_ / kPanelRows;
  pack_all(bytes, first, first + (count + kPanelRows - 1) / kPanelRows, data_.get());
  filled_ += count;
}

void Matrix::borrow(const uint8_t* bytes, size_t size) {
  std::lock_guard<std::mutex> lock(device_->mutex);
  require(filled_ == 0 && size == rows * type.row_bytes(columns), "borrow takes all the rows");
  for (Buffer<uint8_t>& scratch : device_->thread_panels) scratch.reserve(panel_bytes_);
  borrowed_ = bytes;
  filled_ = rows;
}

void Matrix::ask_for_pages() const {
  if (borrowed_) spec::ask_for_pages(borrowed_, rows * type.row_bytes(columns));
}

void Matrix::hold(Matrix* replaced) {
  copy_ = replaced && replaced->copy_ ? std::move(replaced->copy_) : device_->arena.allocate(bytes());
  pack_all(borrowed_, 0, panels(), copy_.get());
  demote_pages(borrowed_, rows * type.row_bytes(columns));
}

std::shared_ptr<Matrix> Matrix::part(int first, int end) const {
  require(complete() && first >= 0 && first % kPanelRows == 0 && end <= rows, "a part must start at a panel of the matrix");
  auto view = std::make_shared<Matrix>(device_, type.name, end - first, columns, grid_);
  const size_t skipped = first / kPanelRows;
  if (borrowed_)
    view->borrowed_ = borrowed_ + skipped * source_panel_bytes_;
  else
    view->data_ = std::shared_ptr<uint8_t>(data_, data_.get() + skipped * panel_bytes_);
  view->filled_ = view->rows;
  return view;
}

const uint8_t* Matrix::panel(int index, int thread) const {
  if (!borrowed_) return data_.get() + index * panel_bytes_;
  if (copy_) return copy_.get() + index * panel_bytes_;
  uint8_t* scratch = device_->thread_panels[thread].data();
  pack(borrowed_ + index * source_panel_bytes_, index, scratch);
  return scratch;
}

Rows Matrix::take(const std::vector<int>& indices) const {
  std::lock_guard<std::mutex> lock(device_->mutex);
  for (const int index : indices) require(index >= 0 && index < filled_, "a token id is outside the embedding table");
  Rows out(static_cast<int>(indices.size()), columns);
  device_->pool.run(out.count, [&](int i, int thread) { read_row(indices[i], thread, out.row(i)); });
  return out;
}

void Matrix::read_panels(uint8_t* out, size_t size) const {
  std::lock_guard<std::mutex> lock(device_->mutex);
  require(complete() && size == panels() * panel_bytes_, "read_panels takes room for a whole matrix");
  device_->pool.run(panels(), [&](int i, int thread) { std::memcpy(out + i * panel_bytes_, panel(i, thread), panel_bytes_); });
}

void Matrix::read_row(int index, int thread, float* out) const {
  type.unpack(panel(index / kPanelRows, thread), codebook_, index % kPanelRows, columns, out);
}

}  // namespace spec
