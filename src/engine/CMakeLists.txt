outrider_library(engine
  SOURCES
    admission.cpp
    commit.cpp
    engine.cpp
    pass.cpp
    scheduler_options.cpp
    step.cpp
    step_loop.cpp
    loading/adapter_opener.cpp
    loading/cache_size.cpp
    loading/engine_options.cpp
    loading/generation_config.cpp
    loading/id_tokenizer.cpp
    loading/loaded_model.cpp
    loading/memory_advice.cpp
    loading/model_files.cpp
    loading/served_config.cpp
    output/reply.cpp
    output/stop_strings.cpp
    scheduling/batch_builder.cpp
    scheduling/fair_share.cpp
    scheduling/mask_allowance.cpp
    scheduling/request_groups.cpp
    scheduling/scheduler.cpp
  PUBLIC outrider_chat outrider_lora outrider_options outrider_parallel outrider_reply outrider_speculation outrider_text)
set_source_files_properties(engine.cpp PROPERTIES COMPILE_DEFINITIONS OUTRIDER_VERSION="${PROJECT_VERSION}")
