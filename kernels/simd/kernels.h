// Gathers the kernels into a table. Included once per instruction set: see prelude.h.
#pragma once

#include "simd/attend.h"
#include "simd/float_product.h"
#include "simd/quantized_product.h"
#include "simd/rowwise.h"

namespace spec {
namespace {

constexpr KernelTable make_table(const char* name) {
  return {name,
          {float_product<float>, float_product<Half>, float_product<BFloat>,
           quantized_product<Format::Sym4>, quantized_product<Format::Sym5>,
           quantized_product<Format::Sym8>, quantized_product<Format::Affine4>,
           quantized_product<Format::Affine5>, quantized_product<Format::NestedAffine4>,
           quantized_product<Format::NestedAffine5>, quantized_product<Format::NestedSym6>},
          rms_norm, quantize, silu_gate, to_halves, attend};
}

}  // namespace
}  // namespace spec
