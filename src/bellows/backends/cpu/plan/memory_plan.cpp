#include "bellows/backends/cpu/plan/memory_plan.h"

#include <algorithm>

namespace bellows::cpu {
namespace {

struct Place {
  int pipeline = -1;
  Launch* launch = nullptr;
};

struct Life {
  Place first_write;
  Place last_use;
  bool is_all_by_rows = true;
  // Whether the last pipeline that uses it does so only by rows.
  bool ends_by_rows = true;
};

std::vector<Life> find_lives(Plan& plan) {
  std::vector<Life> lives(plan.buffers.size());
  for (int index = 0; index < count_of(plan.pipelines); ++index) {
    for (Launch& launch : plan.pipelines[index].launches) {
      const auto use = [&](const Access& access) {
        Life& life = lives[access.buffer];
        life.ends_by_rows =
            access.by_rows && (life.ends_by_rows || life.last_use.pipeline != index);
        life.is_all_by_rows &= access.by_rows;
        life.last_use = {index, &launch};
      };
      std::ranges::for_each(launch.reads, use);
      for (const Access& write : launch.writes) {
        use(write);
        if (!lives[write.buffer].first_write.launch)
          lives[write.buffer].first_write = {index, &launch};
      }
    }
  }
  return lives;
}

int find_first_safe_pipeline(const Plan& plan) {
  const auto can_fail = [&](const Launch& launch) {
    return launch.kind == LaunchKind::Check ||
           std::ranges::any_of(launch.writes, [&](const Access& write) {
             return plan.sizes.entries[plan.buffers[write.buffer].elements].is_symbolic;
           });
  };
  int first = count_of(plan.pipelines);
  while (first > 0 && std::ranges::none_of(plan.pipelines[first - 1].launches, can_fail)) --first;
  return first;
}

// A slot is as large as its largest buffer, so a buffer takes only a free one of about its size.
void assign_scratch(Pipeline& pipeline, std::vector<BufferPlan>& buffers,
                    const std::vector<bool>& is_local, const Extents& extents) {
  std::vector<int64_t> slot_bytes;
  std::vector<int> free_slots;
  for (const Launch& launch : pipeline.launches) {
    for (const int id : launch.allocates) {
      if (!is_local[id]) continue;
      BufferPlan& buffer = buffers[id];
      const int64_t bytes = extents.hint(buffer.elements) * byte_size(buffer.dtype);
      const auto fitting = std::find_if(free_slots.rbegin(), free_slots.rend(), [&](int slot) {
        return slot_bytes[slot] <= 4 * bytes && bytes <= 4 * slot_bytes[slot];
      });
      if (buffer.reuses >= 0) {
        buffer.scratch_slot = buffers[buffer.reuses].scratch_slot;
      } else if (fitting != free_slots.rend()) {
        buffer.scratch_slot = *fitting;
        free_slots.erase(std::next(fitting).base());
      } else {
        buffer.scratch_slot = count_of(slot_bytes);
        slot_bytes.push_back(bytes);
      }
    }
    for (const int id : launch.releases) {
      const bool is_handed_on =
          !launch.writes.empty() && buffers[launch.writes[0].buffer].reuses == id;
      if (is_local[id] && !is_handed_on) free_slots.push_back(buffers[id].scratch_slot);
    }
  }
  pipeline.scratch_slots = count_of(slot_bytes);
}

}  // namespace

void plan_memory(Plan& plan, const Extents& extents) {
  const std::vector<Life> lives = find_lives(plan);
  plan.first_safe_pipeline = find_first_safe_pipeline(plan);
  std::vector<bool> is_local(lives.size());
  std::vector<bool> dies(lives.size());
  for (int id = 0; id < count_of(lives); ++id) {
    const auto& [born, last_use, is_all_by_rows, ends_by_rows] = lives[id];
    const BufferPlan& buffer = plan.buffers[id];
    if (born.launch) born.launch->allocates.push_back(id);
    dies[id] =
        last_use.launch && !buffer.is_output &&
        (born.launch || (buffer.is_donated && last_use.pipeline >= plan.first_safe_pipeline));
    if (dies[id]) last_use.launch->releases.push_back(id);
    is_local[id] = dies[id] && born.pipeline == last_use.pipeline && is_all_by_rows;
  }

  for (Pipeline& pipeline : plan.pipelines) {
    for (const Launch& launch : pipeline.launches) {
      for (const int id : launch.overwritable) {
        const Access& write = launch.writes[0];
        // Other launches of the pipeline must be done with a block before it is overwritten.
        const bool keeps_pace =
            pipeline.launches.size() == 1 || (lives[id].ends_by_rows && write.by_rows);
        if (dies[id] && lives[id].last_use.launch == &launch && keeps_pace &&
            is_local[id] == is_local[write.buffer]) {
          plan.buffers[write.buffer].reuses = id;
          break;
        }
      }
    }
    assign_scratch(pipeline, plan.buffers, is_local, extents);
  }
}

}  // namespace bellows::cpu
