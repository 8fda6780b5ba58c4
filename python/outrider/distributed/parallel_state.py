"""Scripts call these to make vLLM give back its memory. Here, deleting the `LLM` is enough."""

import gc


def cleanup_dist_env_and_memory(shutdown_ray: bool = False) -> None:
    gc.collect()


destroy_model_parallel = destroy_distributed_environment = cleanup_dist_env_and_memory
