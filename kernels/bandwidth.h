#pragma once

#include "device.h"

namespace spec {

// The best rate, in bytes a second, at which the device's threads read this much memory, placed as weights are.
double read_bandwidth(Device& device, size_t bytes, int repeats);

}  // namespace spec
