#include "matrix.h"

#include <algorithm>

#include "block_decoders.h"

namespace spec {

struct WeightType {
  const char* name;
  Format format;
  int source_bytes;  // of one tile's inputs of one row
  void (*pack)(const uint8_t* source, int rows, int tiles, uint8_t* panel);
  void (*unpack)(const uint8_t* panel, int lane, int tiles, float* out);
};

namespace {

// Where the bits of quad `quad` beyond its nibble lie.
constexpr int extra_word(int bits, int quad) { return bits == 5 ? 4 : 4 + quad / 4; }
constexpr int extra_shift(int bits, int quad) { return bits == 5 ? quad : quad % 4 * 2; }
constexpr uint32_t extra_mask(int bits) { return bits == 5 ? 0x01010101 : 0x03030303; }

// `words` points at word 0 of the row's lane.
template <int Bits>
void write_codes(const uint8_t* codes, uint32_t* words) {
  uint32_t packed[Bits] = {};
  for (int quad = 0; quad < kQuads; quad++) {
    const uint32_t four = read_unaligned<uint32_t>(codes + 4 * quad);
    if constexpr (Bits == 8) {
      packed[quad] = four;
    } else {
      packed[quad % 4] |= (four & 0x0f0f0f0f) << quad / 4 * 4;
      if constexpr (Bits > 4) packed[extra_word(Bits, quad)] |= (four >> 4 & extra_mask(Bits)) << extra_shift(Bits, quad);
    }
  }
  for (int word = 0; word < Bits; word++) words[word * kPanelRows] = packed[word];
}

template <int Bits>
int read_code(const uint32_t* words, int input) {
  const int quad = input / 4;
  uint32_t four = Bits == 8 ? words[quad * kPanelRows] : words[quad % 4 * kPanelRows] >> quad / 4 * 4 & 0x0f0f0f0f;
  if (Bits == 5 || Bits == 6)
    four |= (words[extra_word(Bits, quad) * kPanelRows] >> extra_shift(Bits, quad) & extra_mask(Bits)) << 4;
  return four >> input % 4 * 8 & 0xff;
}

template <class Decoder>
void pack_quantized(const uint8_t* source, int rows, int tiles, uint8_t* tile) {
  constexpr Layout layout = layout_of(Decoder::format);
  for (int t = 0; t < tiles; t++, tile += layout.tile_bytes) {
    for (int lane = 0; lane < rows; lane++) {
      DecodedTile decoded;
      Decoder::decode(source + (static_cast<size_t>(lane) * tiles + t) * Decoder::bytes, decoded);
      Half* head = reinterpret_cast<Half*>(tile) + lane;
      head[0] = decoded.scale;
      if constexpr (layout.affine) head[kPanelRows] = decoded.offset;
      uint8_t* block = tile + layout.head_bytes;
      for (int b = 0; b < layout.blocks; b++, block += layout.block_bytes) {
        if constexpr (layout.nested) {
          block[lane] = decoded.factors[b][0];
          block[kPanelRows + lane] = decoded.factors[b][1];
        }
        write_codes<layout.bits>(decoded.codes[b], reinterpret_cast<uint32_t*>(block + layout.factor_bytes) + lane);
      }
    }
  }
}

template <Format F>
void unpack_quantized(const uint8_t* tile, int lane, int tiles, float* out) {
  constexpr Layout layout = layout_of(F);
  for (int t = 0; t < tiles; t++, tile += layout.tile_bytes) {
    const Half* head = reinterpret_cast<const Half*>(tile) + lane;
    const uint8_t* block = tile + layout.head_bytes;
    for (int b = 0; b < layout.blocks; b++, block += layout.block_bytes) {
      float first = to_float(head[0]), second = layout.affine ? to_float(head[kPanelRows]) : first;
      if (layout.nested) {
        first *= static_cast<int8_t>(block[lane]);
        second *= static_cast<int8_t>(block[kPanelRows + lane]);
      }
      const uint32_t* words = reinterpret_cast<const uint32_t*>(block + layout.factor_bytes) + lane;
      for (int input = 0; input < kBlockInputs; input++) {
        const int code = read_code<layout.bits>(words, input) - layout.zero;
        *out++ = layout.affine ? first * code + second : (input < 16 ? first : second) * code;
      }
    }
  }
}

template <class T>
void pack_floats(const uint8_t* source, int rows, int columns, uint8_t* panel) {
  constexpr int kStrip = 64;  // columns transposed together, so that both sides stay in cache
  for (int strip = 0; strip < columns; strip += kStrip)
    for (int lane = 0; lane < rows; lane++)
      for (size_t column = strip, end = std::min(columns, strip + kStrip); column < end; column++)
        reinterpret_cast<T*>(panel)[column * kPanelRows + lane] =
            read_unaligned<T>(source + (static_cast<size_t>(lane) * columns + column) * sizeof(T));
}

template <class T>
void unpack_floats(const uint8_t* panel, int lane, int columns, float* out) {
  const T* values = reinterpret_cast<const T*>(panel) + lane;
  for (int column = 0; column < columns; column++, values += kPanelRows) out[column] = to_float(*values);
}

template <class Decoder>
constexpr WeightType quantized_type(const char* name) {
  return {name, Decoder::format, Decoder::bytes, pack_quantized<Decoder>, unpack_quantized<Decoder::format>};
}

template <class T>
constexpr WeightType float_type(const char* name, Format format) {
  return {name, format, sizeof(T), pack_floats<T>, unpack_floats<T>};
}

constexpr WeightType kWeightTypes[] = {
    float_type<float>("F32", Format::F32),
    float_type<Half>("F16", Format::F16),
    float_type<BFloat>("BF16", Format::BF16),
    quantized_type<decoders::Simple<Format::Sym4>>("Q4_0"),
    quantized_type<decoders::Simple<Format::Affine4>>("Q4_1"),
    quantized_type<decoders::Simple<Format::Sym5>>("Q5_0"),
    quantized_type<decoders::Simple<Format::Affine5>>("Q5_1"),
    quantized_type<decoders::Q8_0>("Q8_0"),
    quantized_type<decoders::AffineK<Format::NestedAffine4>>("Q4_K"),
    quantized_type<decoders::AffineK<Format::NestedAffine5>>("Q5_K"),
    quantized_type<decoders::Q6_K>("Q6_K"),
};

const WeightType& find_type(const std::string& name) {
  for (const WeightType& type : kWeightTypes)
    if (name == type.name) return type;
  throw std::invalid_argument("no kernel for weights of type " + name);
}

}  // namespace

std::vector<std::string> weight_types() {
  std::vector<std::string> names;
  for (const WeightType& type : kWeightTypes) names.emplace_back(type.name);
  return names;
}

Matrix::Matrix(std::shared_ptr<Device> device, const std::string& type, int rows, int columns)
    : rows(rows), columns(columns), device_(std::move(device)), type_(find_type(type)) {
  const Layout layout = layout_of(type_.format);
  require(rows > 0 && columns > 0 && rows < 1 << 30 && columns < 1 << 30, "a matrix's size is out of range");
  require(columns % layout.tile_inputs == 0, "a matrix's rows must be whole blocks");
  panel_bytes_ = static_cast<size_t>(columns / layout.tile_inputs) * layout.tile_bytes;
  std::lock_guard<std::mutex> lock(device_->mutex);
  data_ = device_->arena.allocate(panel_bytes_ * panels());
}

Format Matrix::format() const { return type_.format; }

void Matrix::append(const uint8_t* bytes, size_t size) {
  std::lock_guard<std::mutex> lock(device_->mutex);
  const int tiles = columns / layout_of(type_.format).tile_inputs;
  const size_t row_bytes = static_cast<size_t>(tiles) * type_.source_bytes, left = rows - filled_;
  require(size == left * row_bytes || (size < left * row_bytes && size % (row_bytes * kPanelRows) == 0),
          "append takes whole panels, or all the remaining rows");
  const int count = static_cast<int>(size / row_bytes);
  device_->pool.run((count + kPanelRows - 1) / kPanelRows, [&](int task, int) {
    uint8_t* panel = data_.get() + (filled_ / kPanelRows + task) * panel_bytes_;
    const int lanes = std::min(kPanelRows, count - task * kPanelRows);
    if (lanes < kPanelRows) std::memset(panel, 0, panel_bytes_);
    type_.pack(bytes + row_bytes * kPanelRows * task, lanes, tiles, panel);
  });
  filled_ += count;
}

Rows Matrix::take(const std::vector<int>& indices) const {
  for (const int index : indices) require(index >= 0 && index < filled_, "a token id is outside the embedding table");
  Rows out(static_cast<int>(indices.size()), columns);
  const int tiles = columns / layout_of(type_.format).tile_inputs;
  for (int i = 0; i < out.count; i++)
    type_.unpack(panel(indices[i] / kPanelRows), indices[i] % kPanelRows, tiles, out.row(i));
  return out;
}

}  // namespace spec
