#include "bellows/backends/cpu/codegen/emit_kernel.h"

#include <llvm/IR/Module.h>

#include <algorithm>
#include <bit>

#include "bellows/backends/cpu/codegen/emit_values.h"
#include "bellows/backends/cpu/target/host.h"

namespace bellows::cpu {
namespace {

using llvm::BasicBlock;
using llvm::Value;

// The accumulators that a loop hands from turn to turn.
using Carried = SmallVector<Value*>;

class KernelEmitter {
 public:
  KernelEmitter(const Kernel& kernel, llvm::Module& module, const std::string& name)
      : kernel_(kernel),
        nest_(kernel.nest),
        builder_(module.getContext()),
        dependence_(loop_dependence(nest_)),
        values_(nest_.ops.size()),
        counters_(nest_.loops.size()) {
    auto* type = llvm::FunctionType::get(
        builder_.getVoidTy(),
        {builder_.getPtrTy(), builder_.getPtrTy(), builder_.getInt64Ty(), builder_.getInt64Ty()},
        false);
    function_ = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module);
    first_reduced_ = static_cast<int>(std::ranges::find(nest_.loops, true, &Loop::is_reduced) -
                                      nest_.loops.begin());
  }

  void run() {
    builder_.SetInsertPoint(new_block());
    load_arguments();
    emit_level(0, {});
    builder_.CreateRetVoid();
  }

 private:
  BasicBlock* new_block() { return BasicBlock::Create(builder_.getContext(), "", function_); }

  void load_arguments() {
    const auto load = [&](llvm::Type* type, int argument, int64_t position) {
      return builder_.CreateLoad(
          type, builder_.CreateConstGEP1_64(type, function_->getArg(argument), position));
    };
    for (const auto& [is_literal, value] : kernel_.numbers) {
      numbers_.push_back(is_literal ? static_cast<Value*>(builder_.getInt64(value))
                                    : load(builder_.getInt64Ty(), 1, value));
    }
    Bits last_buffer = 0;
    for (const Op& op : nest_.ops)
      last_buffer = std::max(last_buffer, op.kind == Op::Load ? op.source : 0);
    for (Bits buffer = 0; buffer <= last_buffer; ++buffer) {
      buffers_.push_back(load(builder_.getPtrTy(), 0, static_cast<int64_t>(buffer)));
    }
    // Entry i is the part of an address that the first i loops decide.
    for_each_address(nest_, [&](const Affine& address) {
      partial_addresses_.emplace(&address, SmallVector<Value*>(nest_.loops.size() + 1));
    });
  }

  bool is_vector(uint64_t loops) const {
    return kernel_.vector_loop >= 0 && (loops >> kernel_.vector_loop & 1);
  }
  static int level_of(uint64_t loops) { return static_cast<int>(std::bit_width(loops)); }

  Value* spread(Value* value) {
    return kernel_.lanes == 1 || value->getType()->isVectorTy()
               ? value
               : builder_.CreateVectorSplat(kernel_.lanes, value);
  }

  Value* times(Value* value, int number) {
    const Kernel::Number& factor = kernel_.numbers[number];
    if (factor.is_literal && factor.value == 1) return value;
    return builder_.CreateMul(
        value, value->getType()->isVectorTy() ? spread(numbers_[number]) : numbers_[number]);
  }

  // Adds the scalar terms that `level` loops make known. The vector loop counts its first lane.
  void advance(const Affine& address, int level) {
    SmallVector<Value*>& partial = partial_addresses_[&address];
    Value* sum = level == 0 ? numbers_[address.offset] : partial[level - 1];
    for (const auto& [variable, coefficient] : address.terms) {
      const bool is_due = variable.is_loop() ? variable.loop() == level - 1
                                             : level_of(dependence_[variable.op()]) == level &&
                                                   !is_vector(dependence_[variable.op()]);
      if (is_due)
        sum = builder_.CreateAdd(
            sum, times(variable.is_loop() ? counters_[variable.loop()] : values_[variable.op()],
                       coefficient));
    }
    partial[level] = sum;
  }

  // What each lane adds to the first lane's address, or null if that is `stride` times its number.
  Value* lane_offsets(const Affine& address, int64_t& stride) {
    Value* offsets = nullptr;
    const auto add = [&](Value* term) {
      offsets = offsets ? builder_.CreateAdd(offsets, term) : term;
    };
    stride = 0;
    for (const auto& [variable, coefficient] : address.terms) {
      if (variable.is_op() && is_vector(dependence_[variable.op()]))
        add(times(values_[variable.op()], coefficient));
      if (variable.is_op() || variable.loop() != kernel_.vector_loop) continue;
      if (kernel_.numbers[coefficient].is_literal) {
        stride = kernel_.numbers[coefficient].value;
      } else {
        add(times(ramp(1), coefficient));
      }
    }
    if (offsets && stride != 0) add(ramp(stride));
    return offsets;
  }

  Value* ramp(int64_t stride) { return lane_ramp(builder_.getInt64Ty(), kernel_.lanes, stride); }

  VectorAddress locate(const Affine& address, Value* buffer, DType dtype, int level) {
    llvm::Type* element = memory_type(builder_, dtype);
    Value* pointer = builder_.CreateGEP(element, buffer, partial_addresses_[&address][level]);
    if (!is_vector(loop_dependence(address, dependence_))) return {dtype, 1, pointer, 0, nullptr};
    int64_t stride = 0;
    if (Value* offsets = lane_offsets(address, stride))
      pointer = builder_.CreateGEP(element, pointer, offsets);
    return {dtype, kernel_.lanes, pointer, stride, mask_};
  }

  Value* emit_op(int id, int level) {
    const Op& op = nest_.ops[id];
    const bool vector = is_vector(dependence_[id]);
    switch (op.kind) {
      case Op::Load:
        return emit_load(builder_, locate(op.address, buffers_[op.source], op.dtype, level));
      case Op::Parameter:
        return from_bits(builder_, numbers_[op.source], op.dtype);
      case Op::Constant:
        return from_bits(builder_, builder_.getInt64(op.source), op.dtype);
      case Op::Index: {
        Value* first = partial_addresses_[&op.address][level];
        if (!vector) return first;
        int64_t stride = 0;
        Value* offsets = lane_offsets(op.address, stride);
        return builder_.CreateAdd(spread(first), offsets ? offsets : ramp(stride));
      }
      case Op::Compute:
        break;
    }
    SmallVector<Value*> operands;
    for (const int operand : op.operands)
      operands.push_back(vector ? spread(values_[operand]) : values_[operand]);
    return emit_elementwise(builder_, op.prim, nest_.ops[op.operands.back()].dtype, op.dtype,
                            operands);
  }

  // Emits all that lies inside the first `level` loops.
  Carried emit_level(int level, Carried carried) {
    for (int id = 0; id < count_of(nest_.ops); ++id) {
      const Op& op = nest_.ops[id];
      const int own_level = level_of(dependence_[id]);
      if ((op.kind == Op::Load || op.kind == Op::Index) && level <= own_level)
        advance(op.address, level);
      if (level == own_level) values_[id] = emit_op(id, level);
    }
    advance(nest_.target, level);
    if (level == count_of(nest_.loops)) return emit_sink(std::move(carried));
    if (level != first_reduced_) return emit_loop(level, std::move(carried));
    const Carried totals = emit_loop(level, initial_accumulators());
    if (nest_.sink == Sink::Reduce) write_totals(totals, level);
    return {};
  }

  Carried emit_loop(int loop, Carried carried) {
    const bool is_split = loop == kernel_.split_loop;
    Value* counter = is_split ? static_cast<Value*>(function_->getArg(2)) : builder_.getInt64(0);
    Value* end = is_split ? function_->getArg(3) : numbers_[nest_.loops[loop].extent];
    if (loop != kernel_.vector_loop) return repeat(loop, counter, end, 1, std::move(carried));

    const int lanes = kernel_.lanes;
    const auto* fixed = llvm::dyn_cast<llvm::ConstantInt>(end);
    if (fixed && fixed->getSExtValue() <= lanes)
      return emit_last_vector(loop, counter, end, std::move(carried));
    carried = repeat(loop, counter, builder_.CreateSub(end, builder_.getInt64(lanes - 1)), lanes,
                     std::move(carried));
    if (fixed && fixed->getSExtValue() % lanes == 0) return carried;

    BasicBlock* before = builder_.GetInsertBlock();
    BasicBlock* tail = new_block();
    BasicBlock* done = new_block();
    builder_.CreateCondBr(builder_.CreateICmpSLT(counter, end), tail, done);
    builder_.SetInsertPoint(tail);
    const Carried updated = emit_last_vector(loop, counter, end, carried);
    BasicBlock* tail_end = builder_.GetInsertBlock();
    builder_.CreateBr(done);
    builder_.SetInsertPoint(done);
    for (size_t i = 0; i < carried.size(); ++i) {
      llvm::PHINode* merged = builder_.CreatePHI(carried[i]->getType(), 2);
      merged->addIncoming(carried[i], before);
      merged->addIncoming(updated[i], tail_end);
      carried[i] = merged;
    }
    return carried;
  }

  Carried emit_last_vector(int loop, Value* counter, Value* end, Carried carried) {
    Value* left = builder_.CreateTrunc(builder_.CreateSub(end, counter), builder_.getInt32Ty());
    mask_ =
        builder_.CreateICmpSLT(lane_ramp(builder_.getInt32Ty(), kernel_.lanes, 1), spread(left));
    if (const auto* known = llvm::dyn_cast<llvm::Constant>(mask_); known && known->isAllOnesValue())
      mask_ = nullptr;
    counters_[loop] = counter;
    carried = emit_level(loop + 1, std::move(carried));
    mask_ = nullptr;
    return carried;
  }

  // for (; counter < end; counter += increment), which leaves `counter` at its last value.
  Carried repeat(int loop, Value*& counter, Value* end, int increment, Carried carried) {
    carried.push_back(counter);
    const Carried initial = carried;
    BasicBlock* before = builder_.GetInsertBlock();
    BasicBlock* body = new_block();
    BasicBlock* done = new_block();
    builder_.CreateCondBr(builder_.CreateICmpSLT(counter, end), body, done);
    const auto phis_in = [&](BasicBlock* block) {
      builder_.SetInsertPoint(block);
      Carried phis;
      for (Value* value : initial) {
        llvm::PHINode* phi = builder_.CreatePHI(value->getType(), 2);
        phi->addIncoming(value, before);
        phis.push_back(phi);
      }
      return phis;
    };
    Carried results = phis_in(done);
    const Carried current = phis_in(body);
    counters_[loop] = current.back();
    Carried next = emit_level(loop + 1, Carried(current.begin(), current.end() - 1));
    next.push_back(builder_.CreateNSWAdd(current.back(), builder_.getInt64(increment)));
    builder_.CreateCondBr(builder_.CreateICmpSLT(next.back(), end), body, done);
    for (size_t i = 0; i < next.size(); ++i) {
      llvm::cast<llvm::PHINode>(current[i])->addIncoming(next[i], builder_.GetInsertBlock());
      llvm::cast<llvm::PHINode>(results[i])->addIncoming(next[i], builder_.GetInsertBlock());
    }
    builder_.SetInsertPoint(done);
    counter = results.pop_back_val();
    return results;
  }

  // A float maximum keeps "saw NaN" apart, which halves the latency from turn to turn.
  bool tracks_nan() const {
    return nest_.sink == Sink::Reduce && is_float(nest_.dtype) &&
           (nest_.combiner == Combiner::Max || nest_.combiner == Combiner::Min);
  }

  // A float sum over lanes that span several registers adds those in pairs before it widens them.
  bool folds_registers() const {
    return nest_.sink == Sink::Reduce && nest_.dtype != kernel_.accumulator &&
           kernel_.vector_loop >= first_reduced_ && kernel_.lanes > vector_lanes();
  }

  Carried initial_accumulators() {
    Value* identity =
        from_bits(builder_, builder_.getInt64(identity_of(nest_.combiner, kernel_.accumulator)),
                  kernel_.accumulator);
    Carried carried(nest_.values.size(), folds_registers()
                                             ? builder_.CreateVectorSplat(vector_lanes(), identity)
                                             : spread(identity));
    if (tracks_nan()) carried.append(nest_.values.size(), spread(builder_.getFalse()));
    return carried;
  }

  Value* combine(Value* a, Value* b, DType dtype) {
    return emit_elementwise(builder_, prim_of(nest_.combiner), dtype, dtype, {a, b});
  }
  Value* combine(Value* a, Value* b) { return combine(a, b, kernel_.accumulator); }

  Carried emit_sink(Carried carried) {
    const int level = count_of(nest_.loops);
    Carried results;
    for (const int value : nest_.values) results.push_back(spread(values_[value]));
    if (nest_.sink == Sink::Store || nest_.sink == Sink::Scatter) {
      write(std::move(results), nest_.dtype, level,
            nest_.sink == Sink::Scatter && nest_.combiner != Combiner::Replace);
      return {};
    }
    if (folds_registers()) {
      for (Value*& result : results) {
        Value* zero = llvm::Constant::getNullValue(result->getType());
        result = fold(mask_ ? builder_.CreateSelect(mask_, result, zero) : result, nest_.dtype,
                      vector_lanes());
      }
    }
    const bool is_partial_vector =
        mask_ && nest_.loops[kernel_.vector_loop].is_reduced && !folds_registers();
    const Carried before = carried;
    for (size_t i = 0; i < results.size(); ++i) {
      Value* value = emit_cast(builder_, results[i], nest_.dtype, kernel_.accumulator);
      if (!tracks_nan()) {
        carried[i] = combine(carried[i], value);
        continue;
      }
      Value* wins = nest_.combiner == Combiner::Max ? builder_.CreateFCmpOGT(value, carried[i])
                                                    : builder_.CreateFCmpOLT(value, carried[i]);
      carried[i] = builder_.CreateSelect(wins, value, carried[i]);
      Value*& saw_nan = carried[results.size() + i];
      saw_nan = builder_.CreateOr(saw_nan, builder_.CreateFCmpUNO(value, value));
    }
    for (size_t i = 0; i < carried.size() && is_partial_vector; ++i) {
      carried[i] = builder_.CreateSelect(mask_, carried[i], before[i]);
    }
    if (nest_.sink == Sink::Scan) {
      write({emit_cast(builder_, carried[0], kernel_.accumulator, nest_.dtype)}, nest_.dtype, level,
            false);
    }
    return carried;
  }

  // Combines halves until `remaining` lanes are left.
  Value* fold(Value* vector, DType dtype, int remaining) {
    const auto count = llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements();
    for (auto lanes = static_cast<int>(count); lanes > remaining; lanes /= 2) {
      SmallVector<int, 8> low;
      SmallVector<int, 8> high;
      for (int lane = 0; lane < lanes / 2; ++lane) {
        low.push_back(lane);
        high.push_back(lane + lanes / 2);
      }
      vector = combine(builder_.CreateShuffleVector(vector, low),
                       builder_.CreateShuffleVector(vector, high), dtype);
    }
    return vector;
  }

  void write_totals(const Carried& carried, int level) {
    const bool is_partial = kernel_.split_loop >= 0 && nest_.loops[kernel_.split_loop].is_reduced;
    const DType dtype = is_partial ? kernel_.accumulator : nest_.dtype;
    Carried totals;
    for (size_t i = 0; i < nest_.values.size(); ++i) {
      Value* total = carried[i];
      if (tracks_nan()) {
        total = builder_.CreateSelect(carried[nest_.values.size() + i],
                                      llvm::ConstantFP::getNaN(total->getType()), total);
      }
      if (kernel_.vector_loop >= first_reduced_) {
        total = builder_.CreateExtractElement(fold(total, kernel_.accumulator, 1), uint64_t{0});
      }
      totals.push_back(emit_cast(builder_, total, kernel_.accumulator, dtype));
    }
    write(std::move(totals), dtype, level, is_partial);
  }

  void write(Carried values, DType dtype, int level, bool combines) {
    VectorAddress place = locate(nest_.target, buffers_[0], dtype, level);
    // VectorAddress can share a place only if there is but one of them in use.
    for (Value*& value : values) {
      if (place.count == 1 && value->getType()->isVectorTy())
        value = builder_.CreateExtractElement(value, uint64_t{0});
    }
    for (int i = 0; i < count_of(values) && combines; ++i) {
      VectorAddress one = place;
      one.pointer = builder_.CreateConstGEP1_64(memory_type(builder_, dtype), place.pointer, i);
      values[i] = combine(emit_load(builder_, one), values[i]);
    }
    emit_store(builder_, place, values);
  }

  const Kernel& kernel_;
  const Nest& nest_;
  Builder builder_;
  llvm::Function* function_;
  std::vector<uint64_t> dependence_;
  int first_reduced_;
  std::vector<Value*> numbers_;
  std::vector<Value*> buffers_;
  std::vector<Value*> values_;
  std::vector<Value*> counters_;
  std::map<const Affine*, SmallVector<Value*>> partial_addresses_;
  Value* mask_ = nullptr;
};

}  // namespace

void emit_kernel(const Kernel& kernel, llvm::Module& module, const std::string& name) {
  KernelEmitter(kernel, module, name).run();
}

}  // namespace bellows::cpu
