// What the rest of the master must know of the arrays that Team::view hands out.
#pragma once

#include "master/variables/store.hpp"

namespace tutti::detail {

bool is_view(const Array& array);  // Whether it is a variable's own memory, or a part of that.
// Throws Error if the variable has a view. `change` completes "cannot ... 'w'".
void refuse_while_viewed(const StoredVariable& stored, const char* change);

}  // namespace tutti::detail
