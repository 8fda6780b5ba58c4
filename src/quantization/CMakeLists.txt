find_package(Eigen3 REQUIRED NO_MODULE)

outrider_library(quantization
  SOURCES calibration.cpp calibration_prompts.cpp gptq.cpp hessian.cpp packed_checkpoint.cpp quantize.cpp
  PUBLIC outrider_base outrider_engine Eigen3::Eigen)
target_compile_definitions(outrider_quantization PUBLIC EIGEN_MPL2_ONLY)
