#include "python/src/convert.hpp"

#include "tutti/binding.hpp"

namespace tutti::python {

void refuse(nb::handle given, std::string_view expected) {
  const nb::object shown = nb::module_::import_("reprlib").attr("repr")(given);
  throw Error(text_of("expected ", expected, ", not the ", nb::inst_name(given).c_str(), ' ',
                      nb::str(shown).c_str()));
}

nb::object from_package(const char* module, const char* name) {
  return nb::module_::import_((std::string("tutti.") + module).c_str()).attr(name);
}

std::shared_ptr<PyObject> hold(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* held) {
            if (const nb::gil_scoped_acquire gil; gil) Py_DECREF(held);
          }};
}

std::vector<nb::object> items_of(nb::handle given) {
  const bool is_one = nb::isinstance<nb::str>(given) || nb::isinstance<Expr>(given);
  const auto iterator = nb::steal(is_one ? nullptr : PyObject_GetIter(given.ptr()));
  if (!iterator.is_valid()) {
    PyErr_Clear();
    return {nb::borrow(given)};
  }
  std::vector<nb::object> items;
  for (const nb::handle item : iterator) items.push_back(nb::borrow(item));
  return items;
}

bool is_numpy_scalar(nb::handle given) {
  static const nb::handle generic = nb::getattr(nb::module_::import_("numpy"), "generic").release();
  return PyType_IsSubtype(Py_TYPE(given.ptr()), reinterpret_cast<PyTypeObject*>(generic.ptr())) !=
         0;
}

std::size_t position_among(nb::handle given, const std::vector<const char*>& names) {
  std::string choices;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (nb::isinstance<nb::str>(given) && given.equal(nb::str(names[i]))) return i;
    choices += text_of(i == 0 ? "'" : i + 1 == names.size() ? " or '" : ", '", names[i], "'");
  }
  refuse(given, choices);
}

Dim Convert<Dim>::from(nb::handle given) {
  if (nb::isinstance<Dim>(given)) return nb::cast<Dim>(given);
  if (nb::isinstance<nb::str>(given)) return Dim(from_python<std::string>(given));
  if (std::int64_t extent = 0; nb::try_cast(given, extent)) return extent;
  refuse(given, "an integer, tutti.rows, a name or a Dim");
}

nb::object Convert<Dim>::to(const Dim& value) {
  return value.fixed() ? nb::cast(*value.fixed()) : nb::cast(value, nb::rv_policy::copy);
}

Expr Convert<Expr>::from(nb::handle given) {
  if (nb::isinstance<Expr>(given)) return nb::cast<const Expr&>(given);
  if (nb::isinstance<Dim>(given)) return extent(nb::cast<Dim>(given));
  return constant(from_python<Array>(given));
}

nb::object Convert<Expr>::to(const Expr& value) {
  return binding::identity(value).first == 0 ? nb::none() : nb::cast(value, nb::rv_policy::copy);
}

nb::object Convert<Shared>::to(const Shared& variable) {
  static const nb::handle known =
      nb::module_::import_("weakref").attr("WeakValueDictionary")().release();
  return known.attr("setdefault")(binding::identity(variable).first,
                                  nb::cast(variable, nb::rv_policy::copy));
}

Arg Convert<Arg>::from(nb::handle given) { return from_python<Expr>(given); }

Operand Convert<Operand>::from(nb::handle given) {
  const auto number = with_number(given, [](auto value) { return Operand(value); });
  return number ? *number : Operand(from_python<Expr>(given));
}

Axis Convert<Axis>::from(nb::handle given) { return from_python<std::int64_t>(given); }

Axes Convert<Axes>::from(nb::handle given) { return from_python<Shape>(given); }

Size2 Convert<Size2>::from(nb::handle given) {
  const Shape sizes = from_python<Shape>(given);
  if (sizes.size() != 1 && sizes.size() != 2) refuse(given, "one integer or two");
  return {sizes.front(), sizes.back()};
}

Size3 Convert<Size3>::from(nb::handle given) {
  const Shape sizes = from_python<Shape>(given);
  if (sizes.size() != 1 && sizes.size() != 3) refuse(given, "one integer or three");
  return {sizes.front(), sizes[sizes.size() / 2], sizes.back()};
}

Update Convert<Update>::from(nb::handle given) {
  const std::vector<nb::object> items = items_of(given);
  if (items.size() != 2 && items.size() != 3)
    refuse(given, "an update: (variable, value), or (variable, value, scope)");
  const Shared variable = from_python<Shared>(items[0]);
  const auto filled = with_number(
      items[1], [&](auto number) { return full(variable.dims(), number, variable.dtype()); });
  return {variable, filled ? *filled : from_python<Expr>(items[1]),
          items.size() == 3 ? from_python<Scope>(items[2]) : Scope::team};
}

nb::object Convert<Update>::to(const Update& value) {
  return record("Update", value.variable, value.value, value.scope);
}

std::vector<Update> Convert<std::vector<Update>>::from(nb::handle given) {
  std::vector<Update> updates;
  for (const nb::object& item :
       items_of(nb::hasattr(given, "items") ? given.attr("items")() : nb::borrow(given)))
    updates.push_back(from_python<Update>(item));
  return updates;
}

nb::object Convert<std::vector<Update>>::to(const std::vector<Update>& value) {
  nb::list list;
  for (const Update& update : value) list.append(to_python(update));
  return list;
}

nb::object Convert<Recurrent>::to(const Recurrent& value) {
  return record("Recurrent", value.states, value.h, value.c);
}

}  // namespace tutti::python
