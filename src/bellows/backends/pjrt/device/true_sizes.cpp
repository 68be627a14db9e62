#include "bellows/backends/pjrt/device/true_sizes.h"

#include <algorithm>

#include "bellows/support/error.h"

namespace bellows::pjrt {

TrueSizes::TrueSizes(std::shared_ptr<Client> client, std::shared_ptr<const Program> program,
                     std::vector<int64_t> slots)
    : client_(std::move(client)), program_(std::move(program)), slots_(std::move(slots)) {}

void TrueSizes::attach_status(BufferHandle status, const Module& module) {
  pending_status_ = std::move(status);
  reports_ = module.reports;
  status_.resize(module.status_length);
}

const std::vector<int64_t>& TrueSizes::status() {
  if (pending_status_) {
    client_->download(pending_status_, 1, status_.data(),
                      count_of(status_) * int64_t{sizeof(int64_t)});
    pending_status_.reset();
  }
  return status_;
}

Lengths TrueSizes::shape_of(int instruction) {
  Lengths shape;
  for (const int term : program_->instructions[instruction].shape) shape.push_back(value_of(term));
  return shape;
}

int64_t TrueSizes::value_of(int term) {
  const auto [kind, left, right] = program_->sizes[term];
  if (kind == SizeTerm::Slot) return slots_[left];
  if (kind == SizeTerm::Literal) return left;
  if (kind != SizeTerm::Symbol) {
    const int64_t first = value_of(left);
    return apply(kind, first, right == left ? first : value_of(right));
  }
  const auto report = std::ranges::find_if(reports_, [definition = left](const auto& candidate) {
    return candidate.instruction == definition && candidate.measure >= 0;
  });
  ensure(report != reports_.end(), "a symbol was needed before its execution");
  return status()[report->position];
}

}  // namespace bellows::pjrt
