#include "xla_plugin/ops/stft/kernels/stft.cuh"

JAXPLUG_FIXED_LINES_KERNEL(stft, Analysis, StftParams, 0)
JAXPLUG_FIXED_LINES_KERNEL(stft, Analysis, StftParams, 1)
JAXPLUG_FIXED_LINES_KERNEL(stft, Analysis, StftParams, 2)
JAXPLUG_FIXED_LINES_KERNEL(stft, Analysis, StftParams, 3)
JAXPLUG_FIXED_LINES_KERNEL(stft, Analysis, StftParams, 4)
JAXPLUG_FIXED_LINES_KERNEL(stft, Analysis, StftParams, 5)
