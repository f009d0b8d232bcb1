#pragma once

#include "device.h"

namespace spec {

// The best rate, in bytes a second, at which the device's threads read this much memory, placed as weights are.
double read_bandwidth(Device& device, size_t bytes, int repeats);
// The same for each node in turn: its own threads, reading its own memory.
std::vector<double> node_bandwidths(Device& device, size_t bytes, int repeats);

}  // namespace spec
