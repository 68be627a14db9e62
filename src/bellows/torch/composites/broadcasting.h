#pragma once

#include <ATen/core/Tensor.h>

#include "bellows/ir/size/size.h"

// PyTorch's composites take it that a count is not 1, unless its value is known. So before they
// broadcast, the counts that may stretch are evaluated. Call without the graph's lock.

namespace torch {
class Library;
}

namespace bellows {

Shape shape_of(const at::Tensor& tensor);
std::vector<c10::SymInt> sizes_of(const Shape& shape);
bool is_static(const Shape& shape);

/// The common shape, or nothing where the stock code has an error to raise.
std::optional<Shape> settle_broadcast(ArrayRef<Shape> shapes);

void register_broadcasting_composites(torch::Library& library);

}  // namespace bellows
