#pragma once

#include <memory>

#include "bellows/backends/cpu/target/library.h"
#include "bellows/runtime/backend.h"
#include "bellows/support/options.h"
#include "bellows/support/threads.h"

namespace bellows::cpu {

/// `threads` and `library` must outlive the back end, and may be null. Without threads all runs on
/// the calling one, and without a library grouped convolutions and F64 routines raise.
std::unique_ptr<Backend> make_backend(const Options& options, ThreadPool* threads,
                                      Library* library);

}  // namespace bellows::cpu
