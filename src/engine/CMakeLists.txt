find_package(OpenSSL REQUIRED)

outrider_library(engine
  SOURCES
    admission.cpp
    balancer.cpp
    core.cpp
    engine.cpp
    scheduler_options.cpp
    stats.cpp
    step_loop.cpp
    watchdog.cpp
    images/image_layout.cpp
    images/image_processor.cpp
    images/prompt_images.cpp
    loading/adapter_opener.cpp
    loading/cache_identity.cpp
    loading/cache_size.cpp
    loading/engine_options.cpp
    loading/generation_config.cpp
    loading/id_tokenizer.cpp
    loading/loaded_model.cpp
    loading/memory_advice.cpp
    loading/model_files.cpp
    loading/placement_plan.cpp
    loading/served_config.cpp
    loading/served_images.cpp
    loading/weight_changes.cpp
    output/reply.cpp
    output/stop_strings.cpp
    pooling/pooling_config.cpp
    pooling/pooling_prompts.cpp
    pooling/pooling_rules.cpp
    pooling/sentence_transformers.cpp
    scheduling/batch_builder.cpp
    scheduling/fair_share.cpp
    scheduling/offloader.cpp
    scheduling/request_groups.cpp
    scheduling/scheduler.cpp
    scheduling/tower_scheduler.cpp
    search/beam_search.cpp
    search/beam_searches.cpp
    search/beam_sequences.cpp
    search/best_of.cpp
    steps/commit.cpp
    steps/launcher.cpp
    steps/mask_budget.cpp
    steps/planning.cpp
  PUBLIC outrider_chat outrider_media outrider_options outrider_reply outrider_runner outrider_text
  PRIVATE OpenSSL::Crypto)
set_source_files_properties(engine.cpp PROPERTIES COMPILE_DEFINITIONS OUTRIDER_VERSION="${PROJECT_VERSION}")
