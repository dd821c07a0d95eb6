#include "ffi/targets.h"

namespace jaxplug {
namespace {

constexpr Target kTargets[] = {
    {"jaxplug_launch_v1", "0.1.0", "a user's kernel"},
    {"jaxplug_launch_direct_v1", "0.1.0", "a user's kernel that must stay out of CUDA graphs"},
    {"jaxplug_fft_v1", "0.1.0", "Fourier transforms"},
    {"jaxplug_fftn_v1", "0.2.0", "Fourier transforms along several adjacent axes"},
    {"jaxplug_convolve_v1", "0.1.0", "convolution and correlation"},
    {"jaxplug_convolve_real_v1", "0.2.0", "real convolution along any axis, in mixed types"},
    {"jaxplug_convolve_grad_v1", "0.2.0", "the convolution's backward pass"},
    {"jaxplug_dct_v1", "0.2.0", "cosine and sine transforms"},
    {"jaxplug_stft_v1", "0.2.0", "the short-time Fourier transform"},
    {"jaxplug_istft_v1", "0.2.0", "its inverse, by overlap-add"},
    {"jaxplug_convolve_2d_v1", "0.2.0", "convolution of images with small filters"},
    {"jaxplug_recurrence_v1", "0.1.0", "the linear recurrence"},
    {"jaxplug_recurrence_grad_v1", "0.1.0", "the linear recurrence's backward pass"},
    {"jaxplug_recurrence_mixed_v1", "0.2.0", "the linear recurrence on arrays of several types"},
    {"jaxplug_recurrence_mixed_grad_v1", "0.2.0", "its backward pass"},
    {"jaxplug_matmul_v1", "0.1.0", "dense matrix products"},
    {"jaxplug_ragged_dot_v1", "0.1.0", "grouped matrix products"},
    {"jaxplug_ragged_dot_grad_v1", "0.1.0", "the grouped product's weight gradient"},
    {"jaxplug_moe_v1", "0.2.0", "a mixture-of-experts layer"},
    {"jaxplug_moe_grad_v1", "0.2.0", "that layer's backward pass"},
    {"jaxplug_function_v1", "0.2.0", "a user's host function"},
    {"jaxplug_function_capturable_v1", "0.2.0", "a user's host function that may join CUDA graphs"},
    {"jaxplug_replay_v1", "0.2.0", "a recording of a PyTorch function"},
    {"jaxplug_simulate_v1", "0.2.0", "a user's kernel, simulated on the CPU"},
    {"jaxplug_quantize_v1", "0.2.0", "rounding to FP8 with block scales"},
    {"jaxplug_scaled_matmul_v1", "0.2.0", "dense products of block-scaled FP8"},
    {"jaxplug_scaled_ragged_dot_v1", "0.2.0", "grouped products of block-scaled FP8"},
};

constexpr PlanVersion kPlanVersions[] = {
    {1, "0.1.0", "0.1.0"},
};

std::vector<Handler>& attached_handlers() {
  static std::vector<Handler> attached;
  return attached;
}

}  // namespace

std::span<const Target> targets() { return kTargets; }

std::span<const PlanVersion> plan_versions() { return kPlanVersions; }

const std::vector<Handler>& handlers() { return attached_handlers(); }

AttachHandler::AttachHandler(const Handler& handler) { attached_handlers().push_back(handler); }

}  // namespace jaxplug
