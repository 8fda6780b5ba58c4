outrider_library(engine
  SOURCES
    adapter_opener.cpp
    admission.cpp
    batch_builder.cpp
    cache_size.cpp
    commit.cpp
    engine.cpp
    engine_options.cpp
    fair_share.cpp
    generation_config.cpp
    id_tokenizer.cpp
    loaded_model.cpp
    mask_allowance.cpp
    memory_advice.cpp
    model_files.cpp
    pass.cpp
    reply.cpp
    request_groups.cpp
    scheduler.cpp
    served_config.cpp
    step.cpp
    step_loop.cpp
    stop_strings.cpp
  PUBLIC outrider_chat outrider_lora outrider_options outrider_parallel outrider_reply outrider_speculation outrider_text)
set_source_files_properties(engine.cpp PROPERTIES COMPILE_DEFINITIONS OUTRIDER_VERSION="${PROJECT_VERSION}")
