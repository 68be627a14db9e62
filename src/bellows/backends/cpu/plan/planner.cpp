#include "bellows/backends/cpu/plan/planner.h"

#include "bellows/backends/cpu/plan/launches.h"
#include "bellows/backends/cpu/plan/memory_plan.h"
#include "bellows/backends/cpu/plan/pipelines.h"
#include "bellows/backends/cpu/plan/plan_stages.h"
#include "bellows/backends/cpu/plan/plan_text.h"

namespace bellows::cpu {

PlannedProgram make_plan(const Program& program, ArrayRef<std::vector<int64_t>> samples,
                         bool labels_launches) {
  Extents extents(program, samples);
  StoredValues values(program, extents, choose_placement(program, extents));
  Launches launches = make_launches(program, values);

  Plan plan;
  plan.buffers = std::move(values.buffers);
  plan.outputs = std::move(launches.outputs);
  plan.pipelines = schedule(std::move(launches.launches), plan.buffers, extents);
  plan.sizes = extents.take_table();
  plan_memory(plan, extents);
  plan.stages = describe_stages(program, plan, launches.kernels.kernels);
  if (labels_launches) describe_plan(program, plan, launches.kernels.kernels, extents);
  return {std::move(plan), std::move(launches.kernels)};
}

}  // namespace bellows::cpu
