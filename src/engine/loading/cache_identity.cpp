#include "engine/loading/cache_identity.h"

#include <gnu/libc-version.h>

#include <nlohmann/json.hpp>
#include <random>

#include "base/file_identity.h"
#include "parallel/build_name.h"

namespace outrider {

std::string cache_identity(const LoadedModel& loaded, const Replica& replica) {
  const ModelSpec& spec = replica.worker().spec();
  const EngineInfo& info = loaded.info;
  const parallel::Layout& layout = replica.executor->layout();
  const Placement& placement = loaded.limits.placement;
  // Files that had gone before they were stamped are like no others.
  const std::uint64_t weights =
      spec.has_weights && replica.weights_stamp == 0 ? std::random_device()() : replica.weights_stamp;
  Json identity{parallel::build_name(),
                __VERSION__,
                gnu_get_libc_version(),
                weights,
                spec.config.json(),
                spec.scheme_config.json(),
                spec.max_model_len,
                info.dtype,
                info.float_dtype,
                info.cache_dtype,
                loaded.served_options.quantization,
                loaded.served_options.lora.target_modules,
                layout.tensor,
                layout.divides_experts,
                placement.stage_ends,
                placement.host_experts,
                loaded.paging.block_size,
                loaded.paging.windows};
  for (const auto& [kernels, block_bytes, state_bytes] : replica.executor->cache_formats())
    identity.push_back({kernels, block_bytes, state_bytes});
  if (const std::optional<TowerSpec>& tower = spec.tower)
    identity.push_back(
        {tower->vision.outer.json(), tower->scale, tower->shift, stamp_files({{"mmproj", tower->mmproj}})});
  return identity.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace outrider
