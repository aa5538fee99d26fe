#include "master/row_selection.hpp"

#include "core/message.hpp"
#include "core/storage.hpp"
#include "master/cluster/fingerprint.hpp"

namespace tutti {

using namespace detail;

Selection::Selection(const Array& indices) {
  if (!is_integer(indices.dtype()) || indices.shape().size() != 1) {
    fail("row indices must be integers along one axis, not ", indices.dtype(), indices.shape());
  }
  const auto wide = indices.astype(DType::i64).values<std::int64_t>();
  rows_.emplace<std::vector<std::int64_t>>(wide.begin(), wide.end());
}

namespace detail {

void RowSelection::copy_rows(void* to, const Array& array) const {
  const std::size_t bytes = row_bytes(array.dtype(), array.shape());
  if (indices != nullptr)
    return pick_rows(to, data_of(array), {indices, static_cast<std::size_t>(count)}, bytes);
  copy_bytes(to, data_of(array) + static_cast<std::size_t>(first) * bytes,
             static_cast<std::size_t>(count) * bytes);
}

std::string RowSelection::digest_of(const Array& array) const {
  const std::size_t bytes = row_bytes(array.dtype(), array.shape());
  const auto row = [&, data = data_of(array)](std::int64_t at) { return data + at * bytes; };
  if (indices == nullptr) return digest(row(first), count * bytes);
  std::vector<std::uint64_t> hashes;
  hashes.reserve(count);
  for (const std::int64_t index : std::span(indices, count))
    hashes.push_back(hash_of(row(index), bytes));
  return digest(hashes.data(), hashes.size() * sizeof(std::uint64_t));
}

std::ostream& operator<<(std::ostream& out, const RowSelection& rows) {
  if (rows.indices == nullptr)
    return out << "rows " << rows.first << " to " << rows.first + rows.count;
  return out << counted(rows.count, "row") << ' '
             << digest(rows.indices, rows.count * sizeof *rows.indices);
}

bool selects_all(const Selection& selection) { return Access::rows(selection).index() == 0; }

RowSelection pick(const Selection& selection, std::int64_t available,
                  const std::function<std::string()>& whose) {
  if (const auto* range = std::get_if<Range>(&Access::rows(selection))) {
    if (range->begin < 0 || range->begin > range->end || range->end > available) {
      fail("the range [", range->begin, ", ", range->end, ") is not within the ",
           counted(available, "row"), ' ', whose());
    }
    return {range->begin, range->end - range->begin};
  }
  const auto* indices = std::get_if<std::vector<std::int64_t>>(&Access::rows(selection));
  if (indices == nullptr) return {0, available};
  for (const std::int64_t index : *indices) {
    if (index < 0 || index >= available)
      fail("the index ", index, " is outside the ", counted(available, "row"), ' ', whose());
  }
  return {0, std::ssize(*indices), indices->empty() ? nullptr : indices->data()};
}

}  // namespace detail
}  // namespace tutti
