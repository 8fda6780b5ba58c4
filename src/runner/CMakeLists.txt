outrider_library(runner
  SOURCES
    channel.cpp
    executor.cpp
    messages.cpp
    model_runner.cpp
    pipeline.cpp
    secondary_rank.cpp
    selector.cpp
    shared_files.cpp
    slot_arrays.cpp
    stages.cpp
    state_averager.cpp
    worker.cpp
  PUBLIC outrider_lora outrider_speculation)
# Its headers are heavy, and it seldom changes.
set_source_files_properties(messages.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
