#include "xla_plugin/ops/dct/kernels/dct.cuh"

JAXPLUG_FIXED_LINES_KERNEL(dct, CosineTransform, DctParams, 0)
JAXPLUG_FIXED_LINES_KERNEL(dct, CosineTransform, DctParams, 1)
JAXPLUG_FIXED_LINES_KERNEL(dct, CosineTransform, DctParams, 2)
JAXPLUG_FIXED_LINES_KERNEL(dct, CosineTransform, DctParams, 3)
JAXPLUG_FIXED_LINES_KERNEL(dct, CosineTransform, DctParams, 4)
JAXPLUG_FIXED_LINES_KERNEL(dct, CosineTransform, DctParams, 5)
JAXPLUG_FIXED_LINES_KERNEL(dct, CosineTransform, DctParams, 6)
JAXPLUG_FIXED_LINES_KERNEL(dct, CosineTransform, DctParams, 7)
JAXPLUG_FIXED_LINES_KERNEL(dct, CosineTransform, DctParams, 8)
