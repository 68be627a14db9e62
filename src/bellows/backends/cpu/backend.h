#pragma once

#include <memory>

#include "bellows/backends/cpu/target/library.h"
#include "bellows/runtime/backend.h"

namespace bellows::cpu {

/// `library` must outlive the back end. Without one, convolutions and F64 products raise.
std::unique_ptr<Backend> make_backend(Library* library);

}  // namespace bellows::cpu
