// Whether this driver can load a binary, and what to tell the user when it cannot.
#pragma once

#include <string>
#include <string_view>

namespace jaxplug::cuda {

// Versions of CUDA are as cuDriverGetVersion gives them: 12040 is 12.4.
inline constexpr int kOldestDriver = 12040;

int driver_version();

// Throws if a driver of this version is older than kOldestDriver.
void require_supported_driver(int version);

// The oldest driver that takes this cubin or PTX, or 0 if it does not say.
int driver_needed_by(std::string_view image);

// Whether JAXPLUG_FORCE_PTX asks for PTX wherever a binary holds both it and machine code.
bool is_ptx_forced();

// A fatbin without its machine code. Any other image, or one with no PTX, comes back whole.
std::string only_ptx(std::string_view image);

// Such as "12.4".
std::string version_name(int version);

}  // namespace jaxplug::cuda
