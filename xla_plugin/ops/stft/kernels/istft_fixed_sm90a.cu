#include "xla_plugin/ops/stft/kernels/istft.cuh"

JAXPLUG_FIXED_LINES_KERNEL(istft, Synthesis, IstftParams, 0)
JAXPLUG_FIXED_LINES_KERNEL(istft, Synthesis, IstftParams, 1)
JAXPLUG_FIXED_LINES_KERNEL(istft, Synthesis, IstftParams, 2)
JAXPLUG_FIXED_LINES_KERNEL(istft, Synthesis, IstftParams, 3)
JAXPLUG_FIXED_LINES_KERNEL(istft, Synthesis, IstftParams, 4)
JAXPLUG_FIXED_LINES_KERNEL(istft, Synthesis, IstftParams, 5)
