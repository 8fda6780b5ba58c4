#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "server/wire/field.h"

namespace outrider::server {

// The field's value, which must be one of `known`. An absent field is `fallback`, and without one it is an error.
std::string read_one_of(const Field& field, std::initializer_list<std::string_view> known,
                        std::string_view fallback = {});

// An integer that is only an upper bound. Clients send their language's largest for none, so any size will do.
int read_upper_bound(const Field& field);

// Throws unless the field is an object.
void require_object(const Field& field);

// Throws unless the field is a list of objects. Null for one that is absent or empty.
const Json* list_of_objects(const Field& field);

// Refuses the field unless it is blank. `reason` follows "because".
void refuse_unless_blank(const Field& field, std::string_view reason);

}  // namespace outrider::server
