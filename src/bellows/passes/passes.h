#pragma once

#include "bellows/ir/program/program.h"
#include "bellows/passes/assumptions.h"

// Each pass is one function, in a file of its name. It returns a program that gives the same
// outputs from the same arguments, and may leave instructions unused. None changes what is rounded
// when. driver.cpp has their order.

namespace bellows {

/// Turns `total + term`, where the term is zero outside one slice and the total already sums
/// several such, into a scatter onto the total. The gradient of a loop that reads one slice at each
/// turn then takes linear time, and its kernels are the same for any number of turns.
[[nodiscard]] Program scatter_slice_sums(const Program& program, Assumptions& assumptions);

/// Turns a dense float32 convolution whose window is one pixel, and each of its gradients, into a
/// matrix product, which can join a pipeline. Leaves guards on the window's size.
[[nodiscard]] Program multiply_pointwise_convolutions(const Program& program,
                                                      Assumptions& assumptions);

/// Multiplies only the rows that a slice or a mask takes from a product, as in `logits[:, -1]`, if
/// nothing else uses the product. Elementwise work between the two moves as well.
[[nodiscard]] Program select_rows_first(const Program& program, Assumptions& assumptions);

/// Gives a convolution of one group its images from before they were joined with zeros. Has it, or
/// a depthwise one, compute only the part of its input's gradient that a slice takes. Its padding
/// may then differ at the two ends.
[[nodiscard]] Program absorb_zero_padding(const Program& program, Assumptions& assumptions);

/// Gives attention its keys and values from before each head was repeated for a group of queries.
/// They then have fewer heads than the queries. The gradient keeps the copies, as it gives a result
/// for each.
[[nodiscard]] Program share_grouped_heads(const Program& program, Assumptions& assumptions);

/// Gives a float32 product or convolution its weight, and attention its keys and values, in the
/// BF16, F16 or I8 that they are stored in. The routine widens them as it reads.
[[nodiscard]] Program read_narrow_operands(const Program& program, Assumptions& assumptions);

/// Gives a product, a convolution or attention its factors in BF16 or F16, where its
/// operator has that dtype. Sums stay in F32. A product or a convolution whose result is only
/// rounded to that dtype gives it at once.
[[nodiscard]] Program multiply_narrow_floats(const Program& program, Assumptions& assumptions);

/// Makes uses of a view, an integer or a Bool go to an earlier instruction that computes the same.
/// Floats are left apart: merging a recomputed one with the forward's would undo checkpointing.
[[nodiscard]] Program share_repeated_indices(const Program& program, Assumptions& assumptions);

/// Turns `x + scatter_sum(zeros, ...)` into a scatter onto `x`, which saves filling and reading a
/// whole tensor of zeros. The backward of `x[mask]` makes this pattern. Only where it is exact: for
/// integers, and for floats of which no two meet in one place.
[[nodiscard]] Program accumulate_into_addend(const Program& program, Assumptions& assumptions);

/// Ensures: an output or a Check needs every instruction. Back ends rely on that.
[[nodiscard]] Program remove_dead_code(const Program& program, Assumptions& assumptions);

}  // namespace bellows
