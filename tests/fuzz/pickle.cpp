// The input is a file of torch.save's: a zip archive, or the older run of pickles.
#include "fuzz/tensors.h"

namespace outrider::fuzz {

void run(std::string_view input) { read_all(open_weight_file(put_file("pytorch_model.bin", input))); }

}  // namespace outrider::fuzz
