#include "bellows/backends/cpu/plan/plan_text.h"

#include <cstdio>
#include <iostream>
#include <sstream>
#include <utility>

namespace bellows::cpu {
namespace {

const char* name_of(Split split) {
  switch (split) {
    case Split::Rows:
      return "rows";
    case Split::Accumulate:
      return "accumulate";
    case Split::Whole:
      return "whole";
  }
  std::abort();
}

void print_kernel(std::ostream& stream, const Kernel& kernel) {
  stream << " loops=";
  for (int loop = 0; loop < count_of(kernel.nest.loops); ++loop) {
    stream << (kernel.nest.loops[loop].is_reduced ? "r" : "k");
    if (loop == kernel.vector_loop) stream << kernel.lanes;
  }
  stream << " {";
  for (const Op& op : kernel.nest.ops) {
    if (op.kind == Op::Compute) stream << " " << info(op.prim).name;
  }
  stream << " }";
}

}  // namespace

void describe_plan(const Program& program, Plan& plan, ArrayRef<Kernel> kernels,
                   const Extents& extents) {
  for (Pipeline& pipeline : plan.pipelines) {
    for (Launch& launch : pipeline.launches) {
      std::ostringstream stream;
      const auto print_buffer = [&](const Access& access) {
        const BufferPlan& buffer = plan.buffers[access.buffer];
        stream << " "
               << (buffer.scratch_slot >= 0 ? "scratch"
                   : buffer.input >= 0      ? "input"
                                            : "buffer")
               << access.buffer << "[" << extents.hint(buffer.elements) << "]"
               << (access.by_rows ? "" : "*");
      };
      stream << "%" << launch.instruction << " "
             << info(program.instructions[launch.instruction].prim).name << " "
             << name_of(launch.split) << "=" << extents.hint(launch.rows);
      for (const Access& write : launch.writes) print_buffer(write);
      stream << " <-";
      for (const Access& read : launch.reads) print_buffer(read);
      if (launch.kind == LaunchKind::Kernel) print_kernel(stream, kernels[launch.kernel]);
      launch.label = stream.str();
    }
  }
}

void print_times(const Plan& plan) {
  std::cerr << "execution\n";
  for (const Pipeline& pipeline : plan.pipelines) {
    for (const Launch& launch : pipeline.launches) {
      std::fprintf(stderr, "%9.1f us %s %s\n", 1e6 * std::exchange(launch.seconds, 0),
                   &launch == pipeline.launches.data() ? "+" : "|", launch.label.c_str());
    }
  }
}

}  // namespace bellows::cpu
