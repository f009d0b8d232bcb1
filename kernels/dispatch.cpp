#include "dispatch.h"

#include <stdexcept>

#if defined(SPEC_X86) && defined(_MSC_VER)
#include <intrin.h>
#elif defined(SPEC_X86)
#include <cpuid.h>
#elif defined(SPEC_NEON) && defined(__linux__)
#include <sys/auxv.h>
#endif
#ifdef SPEC_AMX
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace spec {
namespace {

#ifdef SPEC_X86
struct CpuidLeaf { uint32_t eax, ebx, ecx, edx; };

CpuidLeaf cpuid(int leaf) {
  CpuidLeaf result{};
#ifdef _MSC_VER
  __cpuidex(reinterpret_cast<int*>(&result), leaf, 0);
#else
  __cpuid_count(leaf, 0, result.eax, result.ebx, result.ecx, result.edx);
#endif
  return result;
}

// Which register files the operating system saves.
uint32_t saved_registers() {
#ifdef _MSC_VER
  return static_cast<uint32_t>(_xgetbv(0));
#else
  uint32_t low, high;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
#endif
}

bool has(uint32_t word, uint32_t bits) { return (word & bits) == bits; }

bool runs_avx2() {
  constexpr uint32_t fma = 1u << 12, osxsave = 1u << 27, avx = 1u << 28, f16c = 1u << 29, avx2 = 1u << 5;
  return cpuid(0).eax >= 7 && has(cpuid(1).ecx, fma | osxsave | avx | f16c) && has(cpuid(7).ebx, avx2) &&
         has(saved_registers(), 0x06);
}

bool runs_avx512() {
  constexpr uint32_t base = 1u << 16, dq = 1u << 17, bw = 1u << 30, vl = 1u << 31, vnni = 1u << 11;
  return runs_avx2() && has(cpuid(7).ebx, base | dq | bw | vl) && has(cpuid(7).ecx, vnni) &&
         has(saved_registers(), 0xe6);
}
#endif

#ifdef SPEC_AMX
// Linux gives a process the tiles only if it asks.
bool runs_amx() {
  constexpr uint32_t bfloats = 1u << 22, tiles = 1u << 24;
  constexpr int request_permission = 0x1023, tile_data = 18;
  return has(cpuid(7).edx, bfloats | tiles) && has(saved_registers(), 3u << 17) && syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}
#endif

#ifdef SPEC_NEON
bool runs_dot_products() {
#ifdef __linux__
  return (getauxval(AT_HWCAP) & 1u << 20) != 0;  // HWCAP_ASIMDDP
#elif defined(__APPLE__)
  return true;
#else
  return false;
#endif
}
#endif

std::vector<const KernelTable*> usable_tables() {
  std::vector<const KernelTable*> tables;
#ifdef SPEC_X86
  if (runs_avx512()) tables.push_back(&avx512_kernels());
  if (runs_avx2()) tables.push_back(&avx2_kernels());
#endif
#ifdef SPEC_NEON
  if (runs_dot_products()) tables.push_back(&neon_kernels());
#endif
  tables.push_back(&portable_kernels());
  return tables;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const KernelTable* table : usable_tables()) names.emplace_back(table->name);
  return names;
}

const MatrixUnitTable* matrix_unit_for(const KernelTable& kernels) {
#ifdef SPEC_AMX
  static const bool usable = runs_avx512() && runs_amx();
  if (usable && &kernels == &avx512_kernels()) return &amx_kernels();
#endif
  return &kernels == &portable_kernels() ? &plain_unit_kernels() : nullptr;
}

const KernelTable& kernels_for(const std::string& instruction_set) {
  for (const KernelTable* table : usable_tables())
    if (instruction_set == table->name) return *table;
  throw std::invalid_argument("this processor cannot run " + instruction_set);
}

}  // namespace spec
