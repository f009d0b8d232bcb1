// The module spec.kernels._native. Its Python signatures are in _native.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "attention.h"
#include "bandwidth.h"
#include "convolution.h"
#include "delta_net.h"
#include "draft_head.h"
#include "elementwise.h"
#include "experts.h"
#include "host/bindings.h"
#include "latent_attention.h"
#include "linear.h"
#include "noise.h"
#include "top_k.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace spec;

namespace {

template <class T, int Dimensions>
using Input = nb::ndarray<const T, nb::ndim<Dimensions>, nb::c_contig, nb::device::cpu>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
using DevicePtr = std::shared_ptr<Device>;

Rows rows_from(Input<float, 2> array) {
  Rows rows(static_cast<int>(array.shape(0)), static_cast<int>(array.shape(1)));
  std::copy_n(array.data(), array.size(), rows.row(0));
  return rows;
}

Rows select_rows(const Rows& rows, const std::vector<int>& indices) {
  Rows out(static_cast<int>(indices.size()), rows.width);
  for (int i = 0; i < out.count; i++) {
    require(indices[i] >= 0 && indices[i] < rows.count, "a row index is out of range");
    std::copy_n(rows.row(indices[i]), rows.width, out.row(i));
  }
  return out;
}

auto view_of(const Rows& rows) {
  return nb::ndarray<nb::numpy, float>(rows.row(0), {static_cast<size_t>(rows.count), static_cast<size_t>(rows.width)});
}

std::optional<nb::ndarray<nb::numpy, uint8_t>> bytes_at(uint8_t* start, size_t size) {
  if (!start) return std::nullopt;
  return nb::ndarray<nb::numpy, uint8_t>(start, {size});
}

void mix_experts(const Experts& experts, Input<float, 2> x, Input<int32_t, 2> chosen, Input<float, 2> weights,
                 nb::ndarray<float, nb::ndim<2>, nb::c_contig, nb::device::cpu> out) {
  require(chosen.size() == weights.size() && out.size() == x.size(), "the choices or the output do not fit the rows");
  nb::gil_scoped_release release;
  std::vector<Choice> choices;
  for (size_t i = 0; i < chosen.size(); i++) choices.push_back({chosen.data()[i], weights.data()[i]});
  std::copy_n(experts.mix(rows_from(x), choices).row(0), out.size(), out.data());
}

// Returns the tasks and the seconds of each job since the last call.
std::vector<std::pair<int, double>> time_jobs(Device& device, bool from_now_on) {
  std::lock_guard<std::mutex> lock(device.mutex);
  std::vector<std::pair<int, double>> jobs;
  for (const auto& [tasks, seconds] : device.pool.times) jobs.emplace_back(tasks, seconds);
  device.pool.times.clear(), device.pool.timing = from_now_on;
  return jobs;
}

template <class Array>
int seats_in(const KvCache& cache, int layer, const Array& entries) {
  require(entries.shape(1) == cache.layer(layer).seat_bytes(), "the entries do not fit the cache");
  return static_cast<int>(entries.shape(0));
}

auto top_k_array(Input<float, 1> values, int64_t k) {
  std::vector<int64_t> best = top_k(values.data(), values.size(), k);
  best.reserve(1);  // an empty array still needs an address
  return nb::ndarray<nb::numpy, int64_t>(best.data(), {best.size()}).cast();  // copies
}

// After a pass has emptied the caches, each numpy call on a few values costs more than these do in all.
nb::dict best_values(Input<float, 1> values, int64_t k) {
  nb::dict best;
  for (const int64_t index : top_k(values.data(), values.size(), k)) best[nb::int_(index)] = values(index);
  return best;
}

std::vector<double> keyed_gumbels(uint64_t key, const std::vector<int64_t>& tokens) {
  std::vector<double> noise;
  for (const int64_t token : tokens) noise.push_back(keyed_gumbel(key, token));
  return noise;
}

int64_t gumbel_max(uint64_t key, Input<int64_t, 1> tokens, Input<float, 1> logits) {
  require(tokens.size() > 0 && tokens.size() == logits.size(), "each token needs a logit");
  size_t best = 0;
  double best_score = -HUGE_VAL;
  for (size_t i = 0; i < tokens.size(); i++) {
    // A uniform draw below 0.999 gives noise below 7, which spares most of a whole vocabulary the logarithms.
    if (logits(i) + 7.0 < best_score && keyed_uniform(key, tokens(i)) < 0.999) continue;
    const double score = logits(i) + keyed_gumbel(key, tokens(i));
    if (score > best_score) best = i, best_score = score;
  }
  return tokens(best);
}

nb::dict describe_layout(const std::string& name) {
  const WeightType& type = find_type(name);
  const Layout layout = layout_of(type.format);
  nb::dict fields;
  fields["bits"] = layout.bits, fields["low_bits"] = layout.low_bits, fields["zero"] = layout.zero;
  fields["affine"] = layout.affine, fields["nested"] = layout.nested, fields["table"] = layout.table;
  fields["shift"] = layout.shifted ? type.codebook.shift : 0, fields["groups"] = layout.groups;
  fields["float_bits"] = type.format == Format::F32 || layout.traits & kFloatScale ? 32 : 16;
  fields["bfloat"] = type.format == Format::BF16 || (layout.traits & kBFloatScale) != 0;
  fields["scale_bytes"] = layout.scale_bytes, fields["head_bytes"] = layout.head_bytes;
  fields["factor_bytes"] = layout.factor_bytes, fields["block_bytes"] = layout.block_bytes;
  fields["tile_inputs"] = layout.tile_inputs, fields["tile_bytes"] = layout.tile_bytes;
  fields["run"] = layout.run, fields["entry_bits"] = layout.entry_bits, fields["entry_bytes"] = layout.entry_bytes;
  fields["entries_at"] = layout.entries_at, fields["signs"] = layout.signs, fields["nibble_factors"] = layout.nibble_factors;
  return fields;
}

std::vector<int> codebook_of(const std::string& name) {
  const Codebook& codebook = find_type(name).codebook;
  return {std::begin(codebook.values), std::end(codebook.values)};
}

std::pair<std::vector<int>, float> factors_of(const std::string& name) {
  const Codebook& codebook = find_type(name).codebook;
  return {{std::begin(codebook.factors), std::end(codebook.factors)}, codebook.factor_unit};
}

// These take the records of spec/kernels/operations.py, and read their fields by name.
template <class T>
T field(nb::handle record, const char* name) {
  return nb::cast<T>(record.attr(name));
}

std::vector<float> floats_of(nb::handle array) {
  if (array.is_none()) return {};
  const auto values = nb::cast<nb::ndarray<const float, nb::c_contig, nb::device::cpu>>(array);
  return {values.data(), values.data() + values.size()};
}

std::optional<Norm> norm_of(nb::handle record) {
  if (record.is_none()) return std::nullopt;
  return Norm{floats_of(record.attr("weight")), field<float>(record, "epsilon")};
}

Rope rope_of(nb::handle record) {
  if (record.is_none()) return {};
  return {field<std::vector<float>>(record, "frequencies"), field<float>(record, "magnitude"), field<std::vector<int>>(record, "axes"),
          field<bool>(record, "adjacent_pairs"), field<int>(record, "first_channel")};
}

AttentionSpec attention_of(nb::handle record) {
  const nb::object heads = record.attr("heads"), scale = record.attr("scale");
  AttentionSpec spec;
  spec.heads = field<int>(heads, "query");
  spec.kv_heads = field<int>(heads, "key_value");
  spec.head_size = field<int>(heads, "size");
  spec.rope = rope_of(record.attr("rope"));
  spec.query_norm = norm_of(record.attr("query_norm"));
  spec.key_norm = norm_of(record.attr("key_norm"));
  if (!scale.is_none()) spec.scale = nb::cast<float>(scale);
  spec.soft_cap = field<float>(record, "soft_cap");
  spec.sinks = floats_of(record.attr("sinks"));
  spec.window = field<int>(record, "window");
  spec.sees_later = field<bool>(record, "sees_later");
  spec.gated = field<bool>(record, "gated");
  spec.value_norm = norm_of(record.attr("value_norm"));
  spec.norms_span_heads = field<bool>(record, "norms_span_heads");
  spec.reads_only = field<bool>(record, "reads_only");
  spec.text_only = field<bool>(record, "text_only");
  if (const nb::object growth = record.attr("query_growth"); !growth.is_none())
    spec.query_growth = field<float>(growth, "rate"), spec.growth_period = field<int>(growth, "period");
  return spec;
}

Activation activation_of(nb::handle record) {
  const auto name = field<std::string>(record, "activation");
  require(name == "silu" || name == "gelu" || name == "clamped", "the activation is unknown");
  return name == "silu" ? Activation::Silu : name == "gelu" ? Activation::Gelu : Activation::Clamped;
}

MlpSpec mlp_of(nb::handle record) {
  return {norm_of(record.attr("norm")), activation_of(record), norm_of(record.attr("output_norm")), field<bool>(record, "no_residual")};
}

Routing routing_of(nb::handle record) {
  return {field<int>(record, "used"), field<bool>(record, "sigmoid"), field<bool>(record, "normalised"), field<float>(record, "scale"),
          field<int>(record, "groups"), field<int>(record, "groups_used"), floats_of(record.attr("bias"))};
}

ExpertsSpec experts_of(nb::handle record) {
  ExpertsSpec spec{norm_of(record.attr("norm")).value(), routing_of(record.attr("routing"))};
  spec.shared_gate = floats_of(record.attr("shared_gate"));
  spec.activation = activation_of(record);
  spec.router_norm = norm_of(record.attr("router_norm"));
  spec.router_bias = floats_of(record.attr("router_bias"));
  spec.expert_scales = floats_of(record.attr("expert_scales"));
  if (const nb::object biases = record.attr("biases"); !biases.is_none())
    spec.biases = {floats_of(biases.attr("gate")), floats_of(biases.attr("up")), floats_of(biases.attr("down"))};
  spec.no_residual = field<bool>(record, "no_residual");
  return spec;
}

void bind_records(nb::module_& m) {
  nb::class_<Norm>(m, "Norm").def("__init__", [](Norm* self, nb::handle record) { new (self) Norm(norm_of(record).value()); });
  nb::class_<Rope>(m, "Rope").def("__init__", [](Rope* self, nb::handle record) { new (self) Rope(rope_of(record)); });
  nb::class_<AttentionSpec>(m, "AttentionSpec").def("__init__", [](AttentionSpec* self, nb::handle record) {
    new (self) AttentionSpec(attention_of(record));
  });
  nb::class_<MlpSpec>(m, "MlpSpec").def("__init__", [](MlpSpec* self, nb::handle record) { new (self) MlpSpec(mlp_of(record)); });
  nb::class_<ExpertsSpec>(m, "ExpertsSpec").def("__init__", [](ExpertsSpec* self, nb::handle record) {
    new (self) ExpertsSpec(experts_of(record));
  });
}

}  // namespace

NB_MODULE(_native, m) {
  // Models that live until the interpreter exits are no leak.
  nb::set_leak_warnings(false);
  m.attr("PANEL_ROWS") = kPanelRows;
  m.def("instruction_sets", instruction_sets);
  m.def("weight_types", weight_types);
  m.def("packed_bytes", packed_bytes);
  m.def("tile_layout", describe_layout);
  m.def("codebook", codebook_of);
  m.def("nibble_factors", factors_of);
  m.def("read_bandwidth", read_bandwidth, WithoutGil());
  m.def("node_bandwidths", node_bandwidths, WithoutGil());
  m.def("top_k", top_k_array);
  m.def("best_values", best_values);
  m.def("keyed_uniform", keyed_uniform);
  m.def("keyed_gumbels", keyed_gumbels);
  m.def("gumbel_max", gumbel_max);
  bind_host(m);

  nb::class_<Device>(m, "Device")
      .def(nb::init<const std::string&, int, const Topology&>())
      .def_rw("expert_room", &Device::expert_room)
      .def_prop_ro("has_matrix_unit", [](const Device& self) { return matrix_unit_for(self.kernels) != nullptr; })
      .def("use_matrix_unit", [](Device& self, bool used) {
        std::lock_guard<std::mutex> lock(self.mutex);
        self.matrix_unit = used ? matrix_unit_for(self.kernels) : nullptr;
      }, WithoutGil())
      .def("time_jobs", time_jobs, WithoutGil());
  bind_records(m);
  nb::class_<Rows>(m, "Rows")
      .def_static("from_numpy", rows_from)
      .def("numpy", view_of, nb::rv_policy::reference_internal)
      .def("take", select_rows);
  nb::class_<Grid>(m, "Grid").def(nb::init<std::vector<uint32_t>>());
  nb::class_<Matrix>(m, "Matrix")
      .def(nb::init<DevicePtr, const std::string&, int, int, std::shared_ptr<Grid>>())
      .def("borrow", [](Matrix& self, Input<uint8_t, 2> bytes) { self.borrow(bytes.data(), bytes.size()); },
           "bytes"_a.noconvert(), nb::keep_alive<1, 2>())
      .def("append", [](Matrix& self, Input<uint8_t, 2> bytes) {
        nb::gil_scoped_release release;
        self.append(bytes.data(), bytes.size());
      })
      .def("read_panels", [](const Matrix& self, nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu> out) {
        nb::gil_scoped_release release;
        self.read_panels(out.data(), out.size());
      }, "out"_a.noconvert())
      .def("panels", [](const Matrix& self) { return bytes_at(self.data(), self.bytes()); }, nb::rv_policy::reference_internal)
      .def("region", [](const Matrix& self) { return bytes_at(self.region().start, self.region().bytes); },
           nb::rv_policy::reference_internal)
      .def("part", &Matrix::part, nb::keep_alive<0, 1>())
      .def("take", &Matrix::take, WithoutGil());
  nb::class_<Projection>(m, "Projection")
      .def(nb::init<DevicePtr, std::vector<MatrixPtr>, std::optional<Norm>, std::vector<float>>(), "device"_a,
           "parts"_a, "norm"_a.none(), "bias"_a)
      .def("__call__", &Projection::apply, "x"_a, "residual"_a.none() = nb::none(), WithoutGil());
  nb::class_<Normalisation>(m, "Normalisation")
      .def(nb::init<DevicePtr, Norm>())
      .def("__call__", &Normalisation::apply, "x"_a, "residual"_a.none() = nb::none(), WithoutGil());
  nb::class_<GatedMlp>(m, "GatedMlp")
      .def(nb::init<DevicePtr, MlpSpec, MatrixPtr, MatrixPtr, MatrixPtr>())
      .def("__call__", &GatedMlp::apply, WithoutGil());
  nb::class_<HeadProjection>(m, "HeadProjection")
      .def(nb::init<DevicePtr, std::vector<MatrixPtr>, int>())
      .def("__call__", &HeadProjection::apply, WithoutGil());
  nb::class_<Scaling>(m, "Scaling")
      .def(nb::init<DevicePtr, float, float>())
      .def("__call__", &Scaling::apply, "x"_a, "residual"_a.none() = nb::none(), WithoutGil());
  nb::class_<LayerInput>(m, "LayerInput")
      .def(nb::init<DevicePtr, Norm, int, float>())
      .def("__call__", &LayerInput::apply, WithoutGil());
  nb::class_<Experts>(m, "Experts")
      .def(nb::init<DevicePtr, ExpertsSpec, MatrixPtr, std::vector<Expert>, std::vector<Expert>>(), "device"_a, "spec"_a,
           "router"_a.none(), "routed"_a, "shared"_a)
      .def("__call__", &Experts::apply, WithoutGil())
      .def("held", &Experts::held, WithoutGil())
      .def("mix", mix_experts, "x"_a, "chosen"_a, "weights"_a, "out"_a.noconvert());
  nb::class_<DraftHead>(m, "DraftHead")
      .def(nb::init<DevicePtr, MatrixPtr, Norm>())
      .def("__call__", &DraftHead::apply, WithoutGil());
  nb::class_<KvCache>(m, "KvCache")
      .def(nb::init<DevicePtr, std::vector<CacheShape>>())
      .def_prop_ro("seat_bytes", &KvCache::seat_bytes)
      .def("keep", &KvCache::keep, WithoutGil())
      .def("release", &KvCache::release, WithoutGil())
      .def("fork", &KvCache::fork, WithoutGil())
      .def("drop", [](KvCache& self, int first, int count, int seats, nb::iterable records) {
        std::vector<Rope> ropes;
        for (const nb::handle record : records) ropes.push_back(rope_of(record));
        nb::gil_scoped_release release;
        self.drop(first, count, seats, ropes);
      })
      .def("read_layer", [](KvCache& self, int layer, nb::ndarray<uint8_t, nb::ndim<2>, nb::c_contig, nb::device::cpu> out, int first) {
        const int seats = seats_in(self, layer, out);
        nb::gil_scoped_release release;
        self.read_layer(layer, first, seats, out.data());
      }, "layer"_a, "out"_a, "first"_a = 0)
      .def("write_layer", [](KvCache& self, int layer, Input<uint8_t, 2> entries, int first) {
        const int seats = seats_in(self, layer, entries);
        nb::gil_scoped_release release;
        self.write_layer(layer, first, seats, entries.data());
      }, "layer"_a, "entries"_a, "first"_a = 0);
  nb::class_<Batch>(m, "Batch").def(nb::init<const std::vector<Span>&>());
  nb::class_<Attention>(m, "Attention")
      .def(nb::init<DevicePtr, int, AttentionSpec>())
      .def("inject", &Attention::inject, WithoutGil())
      .def("__call__", &Attention::apply, WithoutGil());
  nb::class_<LatentAttention>(m, "LatentAttention")
      .def(nb::init<DevicePtr, int, int, Norm, Rope, float>())
      .def("__call__", &LatentAttention::apply, WithoutGil());
  nb::class_<Convolution>(m, "Convolution")
      .def(nb::init<std::vector<float>, int, int, int>())
      .def("__call__", &Convolution::apply, "x"_a, "changes"_a, "batch"_a, "residual"_a.none() = nb::none(), WithoutGil());
  nb::class_<DeltaShape>(m, "DeltaShape").def(nb::init<int, int, int, int, int, bool>());
  nb::class_<RecurrentState>(m, "RecurrentState")
      .def(nb::init<DevicePtr, int, DeltaShape>())
      .def("keep", &RecurrentState::keep, WithoutGil())
      .def_prop_ro("nbytes", [](const RecurrentState& self) { return self.size() * sizeof(float); })
      .def("blank", &RecurrentState::blank)
      .def("copy", &RecurrentState::copy, WithoutGil())
      .def("numpy", [](const RecurrentState& self) { return nb::ndarray<nb::numpy, float>(self.layer(0), {self.size()}); },
           nb::rv_policy::reference_internal);
  nb::class_<DeltaNet>(m, "DeltaNet")
      .def(nb::init<DevicePtr, int, DeltaShape, const std::vector<float>&, std::vector<float>, std::vector<float>, Norm>())
      .def("__call__", &DeltaNet::apply, WithoutGil());
}
