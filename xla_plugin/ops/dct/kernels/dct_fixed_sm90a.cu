#include "xla_plugin/ops/dct/kernels/dct.cuh"

JAXPLUG_FIXED_LINES_KERNEL(dct, CosineTransform, DctParams, 6)
JAXPLUG_FIXED_LINES_KERNEL(dct, CosineTransform, DctParams, 7)
JAXPLUG_FIXED_LINES_KERNEL(dct, CosineTransform, DctParams, 8)
JAXPLUG_FIXED_LINES_KERNEL(dct, CosineTransform, DctParams, 9)
JAXPLUG_FIXED_LINES_KERNEL(dct, CosineTransform, DctParams, 10)
JAXPLUG_FIXED_LINES_KERNEL(dct, CosineTransform, DctParams, 11)
JAXPLUG_FIXED_LINES_KERNEL(dct, CosineTransform, DctParams, 12)
JAXPLUG_FIXED_LINES_KERNEL(dct, CosineTransform, DctParams, 13)
JAXPLUG_FIXED_LINES_KERNEL(dct, CosineTransform, DctParams, 14)
