#pragma once

namespace bellows {

/// Kernels above autograd, which run only while a count exists. They do two things:
/// - Many kernels refuse symbols in a list of sizes, as in `torch.zeros(count)` on the CPU. These
///   get the values.
/// - A view with symbolic sizes is made with autograd's view replay on. Autograd would otherwise
///   rebuild it after a write with `as_strided`, which forces its sizes.
void register_count_hook();

}  // namespace bellows
