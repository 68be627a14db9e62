#pragma once

// Included by one source file for each instruction set, which names it in BELLOWS_ISA.

#include "bellows/backends/cpu/native/kernels.h"
#include "bellows/backends/cpu/native/simd/copy.h"
#include "bellows/backends/cpu/native/simd/dots.h"
#include "bellows/backends/cpu/native/simd/panels.h"
#include "bellows/backends/cpu/native/simd/rnn.h"
#include "bellows/backends/cpu/native/simd/softmax.h"
#include "bellows/backends/cpu/native/simd/taps.h"
#include "bellows/backends/cpu/native/simd/winograd.h"

namespace bellows::cpu::BELLOWS_ISA {

extern constinit const Kernels kKernels = {
    .lanes = kLanes,
    .panel_vectors = kPanelVectors,
    .copy = copy,
    .copy_to_panels = copy_to_panels,
    .scale_rows = scale_rows,
    .multiply_panels = multiply_panels,
    .multiply_dots = multiply_dots,
    .sum_taps = sum_taps,
    .add_products = add_products,
    .draw_dropout = draw_dropout,
    .softmax = softmax,
    .softmax_backward = softmax_backward,
    .softmax_row = softmax_row,
    .rnn = rnn_kernels,
    .winograd = {from_patch, from_taps, to_tile, from_tile, to_taps},
};

}  // namespace bellows::cpu::BELLOWS_ISA
