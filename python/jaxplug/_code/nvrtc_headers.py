"""Stand-ins for the host headers that kernels include and NVRTC lacks."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from jaxplug._code.unit import Unit
from jaxplug._core import cache

# Among a unit's options, it leaves int64_t as NVRTC's own headers have it.
LONG_LONG = "-DJAXPLUG_INT64_IS_LONG_LONG"

# These make int64_t `long long` under NVRTC. Under nvcc it is `long`, and overloads can tell.
_DEFINE_INTEGERS = (
    "cuda/std/cstdint",
    "cuda/std/__cuda/cstdint_prelude.h",
    "cuda_pipeline_helpers.h",
    "cuda_awbarrier_helpers.h",
)
_AS_UNDER_NVCC = {
    r"long long(?= +u?int64_t;)|(?<=int64_t)( += \w+ )long long": r"\1long",
    r"(define INT64_MIN +)\w+": r"\1(-INT64_MAX - 1)",
    r"(define INT64_MAX +)\w+": r"\g<1>0x7fffffffffffffffL",
    r"(define UINT64_MAX +)\w+": r"\g<1>0xffffffffffffffffUL",
    r"(using u?int_fast(?:16|32)_t += u?int)\d+": r"\g<1>64",
    r"(define (U?INT)_FAST(?:16|32|64)_(MIN|MAX) +)\w+": r"\1\g<2>64_\3",
    r"_LIBCUDACXX_ADDITIONAL_INTS\((16|32)\)": (  # CUDA 12's way to define the fast ones
        r"typedef int\1_t int_least\1_t; typedef uint\1_t uint_least\1_t; "
        r"typedef int64_t int_fast\1_t; typedef uint64_t uint_fast\1_t"
    ),
}

_INTEGERS = """
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;
typedef int64_t intptr_t;
typedef uint64_t uintptr_t;
typedef unsigned int uint;
typedef unsigned short ushort;
"""

_IMPLICIT_MACROS = {
    "INFINITY": "__builtin_bit_cast(float, 0x7f800000)",
    "HUGE_VALF": "INFINITY",
    "HUGE_VAL": "((double)INFINITY)",
    "NAN": "__builtin_bit_cast(float, 0x7fc00000)",
    "INT_MAX": "0x7fffffff",
    "INT_MIN": "(-INT_MAX - 1)",
    "UINT_MAX": "0xffffffffu",
    "M_E": "2.71828182845904523536",
    "M_LOG2E": "1.44269504088896340736",
    "M_LN2": "0.69314718055994530942",
    "M_LN10": "2.30258509299404568402",
    "M_PI": "3.14159265358979323846",
    "M_PI_2": "1.57079632679489661923",
    "M_PI_4": "0.78539816339744830962",
    "M_1_PI": "0.31830988618379067154",
    "M_2_PI": "0.63661977236758134308",
    "M_2_SQRTPI": "1.12837916709551257390",
    "M_SQRT2": "1.41421356237309504880",
    "M_SQRT1_2": "0.70710678118654752440",
}

_FLOAT_MACROS = {
    "FLT_MAX": "0x1.fffffep127f",
    "FLT_MIN": "0x1p-126f",
    "FLT_EPSILON": "0x1p-23f",
    "FLT_MANT_DIG": "24",
    "DBL_MAX": "0x1.fffffffffffffp1023",
    "DBL_MIN": "0x1p-1022",
    "DBL_EPSILON": "0x1p-52",
    "DBL_MANT_DIG": "53",
}

# Of the driver's header, device code only uses these.
_DRIVER_TYPES = """
#include <stdint.h>
typedef uint32_t cuuint32_t;
typedef uint64_t cuuint64_t;
typedef unsigned long long CUdeviceptr;
typedef struct CUtensorMap_st { alignas(128) cuuint64_t opaque[16]; } CUtensorMap;
#define CUDA_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)
"""

_MIN_MAX = """
namespace std {
template <class T>
__device__ constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }
template <class T>
__device__ constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }
template <class T>
__device__ constexpr const T& clamp(const T& x, const T& low, const T& high) {
  return x < low ? low : high < x ? high : x;
}
}
"""

# NVRTC has these built in, outside std. Taking libcu++'s too would make calls ambiguous.
_MATH_FUNCTIONS = (
    "abs acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 "
    "expm1 fabs fdim floor fma fmax fmin fmod frexp hypot isfinite isinf isnan ldexp lgamma log "
    "log10 log1p log2 lrint lround modf nearbyint nextafter pow remainder rint round scalbn "
    "signbit sin sinh sqrt tan tanh tgamma trunc"
)

# The CUDA C++ standard library has these under cuda::std.
_FROM_LIBCUDACXX = (
    "array bit climits complex concepts cstddef cstdint functional limits optional "
    "span tuple type_traits utility"
)


def _from_libcudacxx(name: str) -> str:
    return (
        f"#include <cuda/std/{name}>\n"
        "namespace cuda { namespace std {} }\n"
        "namespace std { using namespace ::cuda::std; }\n"
    )


def _defined(macros: dict[str, str]) -> str:
    return "".join(
        f"#ifndef {name}\n#define {name} {value}\n#endif\n" for name, value in macros.items()
    )


def _all_headers() -> dict[str, str]:
    headers = {name: _from_libcudacxx(name) for name in _FROM_LIBCUDACXX.split()}
    headers["cstdint"] += "#include <jaxplug_integers.h>\n"
    headers["cstdint"] += _defined({"SIZE_MAX": "0xffffffffffffffffUL"})  # CUDA 12 lacks it
    headers |= {
        "jaxplug_integers.h": _INTEGERS,
        "jaxplug_macros.h": _defined(_IMPLICIT_MACROS),
        "cmath": "".join(f"namespace std {{ using ::{f}; }}\n" for f in _MATH_FUNCTIONS.split()),
        "math.h": "#include <cmath>\n",
        "stdint.h": "#include <cstdint>\n",
        "float.h": _defined(_FLOAT_MACROS),
        "cfloat": "#include <float.h>\n",
        "limits.h": "#include <cuda/std/climits>\n",
        "stddef.h": "#include <cuda/std/cstddef>\n",
        "algorithm": _MIN_MAX,
        "cuda.h": _DRIVER_TYPES,
        "cudaTypedefs.h": "#include <cuda.h>\n",
    }
    # NVRTC has their device functions built in.
    built_in = (
        "assert.h cassert stdio.h cstdio stdlib.h cstdlib string.h cstring initializer_list "
        "cuda_runtime.h cuda_runtime_api.h device_launch_parameters.h"
    )
    headers |= dict.fromkeys(built_in.split(), "")
    return {name: f"#pragma once\n{body}" for name, body in headers.items()}


_HEADERS = _all_headers()
DIGEST = cache.key(repr((_HEADERS, _AS_UNDER_NVCC)))


def for_unit(unit: Unit, toolkit: Sequence[Path]) -> dict[str, str]:
    """The headers to hand to NVRTC, less those of which the user has a namesake."""
    headers = _HEADERS if LONG_LONG in unit.options else _with_long_integers(tuple(toolkit))
    own = {header.name for header in unit.headers}
    return {name: body for name, body in headers.items() if name not in own}


@functools.cache
def _with_long_integers(toolkit: tuple[Path, ...]) -> dict[str, str]:
    changed = {"jaxplug_integers.h": _HEADERS["jaxplug_integers.h"]}
    for name in _DEFINE_INTEGERS:
        if path := next((folder / name for folder in toolkit if (folder / name).is_file()), None):
            changed[name] = path.read_text(errors="replace")
    for pattern, replacement in _AS_UNDER_NVCC.items():
        changed = {name: re.sub(pattern, replacement, body) for name, body in changed.items()}
    return _HEADERS | changed


def implicit_includes(source: str) -> list[str]:
    """What nvcc provides with no #include, unless the source defines the integers itself."""
    names_integers = re.search(r"\btypedef\b[^;]*\bu?int\d+_t\s*;|\busing\s+u?int\d+_t\s*=", source)
    return ["jaxplug_macros.h"] if names_integers else ["jaxplug_macros.h", "jaxplug_integers.h"]
