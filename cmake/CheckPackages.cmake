# Names every missing system package at once, before the first find_package would stop at one.
function(check_packages)
  set(missing)
  find_program(PKG_CONFIG_PROGRAM NAMES pkg-config pkgconf)
  if(NOT PKG_CONFIG_PROGRAM)
    list(APPEND missing pkg-config)
  endif()
  while(ARGN)
    list(POP_FRONT ARGN package header)
    find_path(header_of_${package} ${header})
    if(NOT header_of_${package})
      list(APPEND missing ${package})
    endif()
  endwhile()
  if(missing)
    list(JOIN missing " " names)
    message(FATAL_ERROR "Some libraries are missing. On Debian or Ubuntu, run:\n  apt-get install ${names}")
  endif()
endfunction()

check_packages(
  libboost1.81-dev boost/beast.hpp
  libcereal-dev cereal/cereal.hpp
  libcurl4-openssl-dev curl/curl.h
  libedit-dev histedit.h
  libeigen3-dev eigen3/Eigen/Core
  libexif-dev libexif/exif-data.h
  libfmt-dev fmt/core.h
  libgif-dev gif_lib.h
  libhwloc-dev hwloc.h
  libopenmpi-dev openmpi/mpi.h
  libpcre2-dev pcre2.h
  libprotozero-dev protozero/pbf_writer.hpp
  libsentencepiece-dev sentencepiece_processor.h
  libspdlog-dev spdlog/spdlog.h
  libspng-dev spng.h
  libssl-dev openssl/ssl.h
  libjpeg-dev jpeglib.h
  libutf8proc-dev utf8proc.h
  libwebp-dev webp/demux.h
  libxxhash-dev xxhash.h
  libyaml-cpp-dev yaml-cpp/yaml.h
  libzip-dev zip.h
  nlohmann-json3-dev nlohmann/json.hpp
  prometheus-cpp-dev prometheus/registry.h)
