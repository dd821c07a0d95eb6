#include "xla_plugin/ops/recurrence/kernels/scan.cuh"

JAXPLUG_SCAN_KERNELS(Mixed)
