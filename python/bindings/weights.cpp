#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <cstring>

#include "base/error.h"
#include "bindings/bindings.h"
#include "bindings/waiting.h"
#include "checkpoint/safetensors.h"

namespace outrider::python {
namespace {

using Array = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

DType dtype_of(const std::string& name, const Array& array) {
  using Code = nb::dlpack::dtype_code;
  const auto is = [type = array.dtype()](Code code, int bits) {
    return type.code == static_cast<std::uint8_t>(code) && type.bits == bits;
  };
  if (is(Code::Float, 32)) return DType::kFloat32;
  if (is(Code::Float, 16)) return DType::kFloat16;
  if (is(Code::Bfloat, 16)) return DType::kBFloat16;
  if (is(Code::Int, 64)) return DType::kInt64;
  fail("tensor {} must hold float32, float16, bfloat16 or int64", name);
}

void save_tensors(const std::string& path, const std::map<std::string, Array>& arrays) {
  std::map<std::string, HostTensor> tensors;
  for (const auto& [name, array] : arrays) {
    const auto read = [bytes = static_cast<const std::byte*>(array.data())](std::size_t at, std::span<std::byte> part) {
      std::memcpy(part.data(), bytes + at, part.size());
    };
    tensors[name] = {name, dtype_of(name, array), {array.shape_ptr(), array.shape_ptr() + array.ndim()}, read};
  }
  without_gil([&] { write_safetensors(path, tensors); });
}

}  // namespace

void bind_weights(nb::module_& module) { module.def("save_tensors", save_tensors); }

}  // namespace outrider::python
