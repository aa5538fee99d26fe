// Dim, Expr and Shared, with their operators, and the functions of expr.hpp. An Expr's methods are
// those of a NumPy array, and ops.cpp adds the ones that are ops too.
#include <numeric>

#include "python/src/arrays.hpp"
#include "python/src/bind.hpp"

namespace tutti::python {
namespace {

using Dims = Tuple<Dim>;

bool is_dim(nb::handle given) { return nb::isinstance<Dim>(given) || PyIndex_Check(given.ptr()); }

// Adds `__name__` and `__rname__`.
void def_dim_operator(nb::class_<Dim>& type, const std::string& name, Dim (*op)(Dim, Dim)) {
  for (const bool reflected : {false, true}) {
    type.def(
        ((reflected ? "__r" : "__") + name + "__").c_str(),
        [op, reflected](Dim self, Parameter<Typed<"int | tutti._core.Dim">> other) -> Result<Dim> {
          if (!is_dim(other.given)) return {nb::borrow(Py_NotImplemented)};
          const Dim that = from_python<Dim>(other.given);
          return {to_python(reflected ? op(that, self) : op(self, that))};
        });
  }
}

void bind_dim(nb::module_& module) {
  nb::class_<Dim> type(module, "Dim",
                       "The length of an axis that each call binds anew: a name, or arithmetic on "
                       "names.\n\nWherever a Dim is wanted, a string stands for the one of that "
                       "name.");
  type.def("__init__", adapt([](Dim* self, const std::string& name) { new (self) Dim(name); }),
           "name"_a)
      .def("__neg__", adapt([](Dim self) { return -self; }))
      .def(
          "__eq__",
          [](Dim self, nb::handle other) {
            return nb::isinstance<Dim>(other) && self == nb::cast<Dim>(other);
          },
          "other"_a.none())
      .def("__hash__", [](Dim self) { return std::hash<std::string>()(text_of(self)); })
      .def("__repr__", [](Dim self) { return text_of(self); });
  def_dim_operator(type, "add", [](Dim a, Dim b) { return a + b; });
  def_dim_operator(type, "sub", [](Dim a, Dim b) { return a - b; });
  def_dim_operator(type, "mul", [](Dim a, Dim b) { return a * b; });
  def_dim_operator(type, "floordiv", [](Dim a, Dim b) { return a / b; });
  module.attr("rows") = to_python(rows);
}

using Binary = Expr (*)(Operand, Operand);

// Like a number, a Dim or a list takes the dtype of the other operand, as in `x.sum() /
// x.shape[0]`.
Operand beside(const Expr& self, nb::handle other) {
  if (nb::isinstance<Dim>(other)) return extent(nb::cast<Dim>(other), self.dtype());
  if (nb::isinstance<nb::list>(other) || nb::isinstance<nb::tuple>(other))
    return constant(array_of(other, self.dtype()));
  return from_python<Operand>(other);
}

void def_operator(nb::class_<Expr>& type, const std::string& name, Binary op, bool reflects) {
  type.def(("__" + name + "__").c_str(), [op](const Expr& self, Parameter<Operand> other) {
    return op(self, beside(self, other.given));
  });
  if (!reflects) return;
  type.def(("__r" + name + "__").c_str(), [op](const Expr& self, Parameter<Operand> other) {
    return op(beside(self, other.given), self);
  });
}

void def_operators(nb::class_<Expr>& type) {
  using Table = std::initializer_list<std::pair<const char*, Binary>>;
  for (const auto& [name, op] : Table{{"add", operator+}, {"sub", operator-}, {"mul", operator*},
                                      {"truediv", operator/}, {"floordiv", floor_divide},
                                      {"mod", remainder}, {"pow", pow}, {"and", logical_and},
                                      {"or", logical_or}, {"xor", logical_xor}})
    def_operator(type, name, op, true);
  for (const auto& [name, op] : Table{{"lt", operator<}, {"gt", operator>}, {"le", operator<=},
                                      {"ge", operator>=}, {"eq", equal}, {"ne", not_equal}})
    def_operator(type, name, op, false);
  type.def("__matmul__", adapt([](Arg self, Arg other) { return matmul(self, other); }))
      .def("__rmatmul__", adapt([](Arg self, Arg other) { return matmul(other, self); }))
      .def("__neg__", adapt([](Arg self) { return -self; }))
      .def("__pos__", adapt([](Arg self) { return self.value; }))
      .def("__abs__", adapt([](Arg self) { return abs(self); }))
      .def("__invert__", adapt([](Arg self) { return logical_not(self); }))
      .def("__hash__", [](nb::handle self) { return std::hash<void*>()(self.ptr()); });
  type.attr("__array_ufunc__") = nb::none();  // So `array * expr` comes to `__rmul__`.
}

[[noreturn]] void refuse_value(const Expr& expr, const char* advice) {
  throw Error(text_of("this Expr, ", Type{expr.dtype(), expr.dims()},
                      ", has no value until a function that returns it is called; ", advice));
}

std::int64_t length_of(const Expr& expr) {
  if (!expr.dims().empty() && expr.dims()[0].fixed()) return *expr.dims()[0].fixed();
  throw Error(text_of(Type{expr.dtype(), expr.dims()},
                      " has no first axis of a fixed length; use `.shape`, or loop by tutti.scan"));
}

// NumPy's methods take a shape either as one tuple or as several arguments.
nb::object unpacked(const nb::args& arguments) {
  return arguments.size() == 1 ? nb::object(arguments[0]) : nb::object(arguments);
}

Expr swapaxes(Arg x, std::int64_t first, std::int64_t second) {
  const std::int64_t rank = std::ssize(x.value.dims());
  if (std::min(first, second) < -rank || std::max(first, second) >= rank)
    throw Error(text_of("swapaxes: ", rank, " axes do not include both ", first, " and ", second));
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[(first + rank) % rank], order[(second + rank) % rank]);
  return transpose(x, order);
}

void def_array_protocol(nb::class_<Expr>& type) {
  type.def_prop_ro("dtype", adapt([](const Expr& self) { return self.dtype(); }),
                   "Of each element.")
      .def_prop_ro("shape", adapt([](const Expr& self) { return Dims{self.dims()}; }),
                   "For each axis an int, or else a Dim.")
      .def_prop_ro(
          "ndim", [](const Expr& self) { return self.dims().size(); }, "Counts the axes.")
      .def_prop_ro("size", adapt([](const Expr& self) {
                     return std::accumulate(self.dims().begin(), self.dims().end(), Dim(1),
                                            std::multiplies());
                   }),
                   "Counts the elements.")
      .def_prop_ro("T", adapt([](Arg self) { return transpose(self); }), "The axes reversed.")
      .def_prop_ro("mT", adapt([](Arg self) { return swapaxes(self, -2, -1); }),
                   "The last two axes swapped.")
      .def("swapaxes", adapt(swapaxes), "axis1"_a, "axis2"_a, "Swaps two axes.")
      .def("astype", adapt([](Arg self, DType dtype) { return cast(self, dtype); }), "dtype"_a,
           "The same as tutti.cast.")
      .def("reshape", adapt([](Arg self, const nb::args& shape) {
             return reshape(self, from_python<Dims>(unpacked(shape)).items);
           }),
           "shape"_a, "Gives the elements another shape, in which one extent may be -1.")
      .def("transpose", adapt([](Arg self, const nb::args& axes) {
             return axes.empty() ? transpose(self)
                                 : transpose(self, from_python<Axes>(unpacked(axes)));
           }),
           "axes"_a, "Puts the axes in this order, or else reverses them.")
      .def("__getitem__", adapt([](const nb::handle& self, const Any& key) {
             return from_python<Expr>(from_package("_indexing", "subscript")(self, key.object));
           }),
           "key"_a.none(), "NumPy's indexing, except by a mask that is itself an Expr.")
      .def("__len__", length_of)
      .def("__iter__", adapt([](const nb::handle& self) {
             const nb::module_ builtins = nb::module_::import_("builtins");
             const nb::object positions = builtins.attr("range")(nb::len(self));
             return Typed<"collections.abc.Iterator[tutti._core.Expr]">{
                 builtins.attr("map")(self.attr("__getitem__"), positions)};
           }))
      .def("__bool__",
           [](const Expr& self) -> bool {
             refuse_value(self,
                          "choose by tutti.where, combine tests by & and |, and compare variables "
                          "by `is`");
           })
      .def("__array__",
           [](const Expr& self, const nb::args&, const nb::kwargs&) -> Result<Array> {
             refuse_value(self, "use tutti's op in place of NumPy's, or team.get for a variable");
           })
      .def("__repr__",
           [](const Expr& self) {
             return text_of("<tutti.Expr ", Type{self.dtype(), self.dims()}, '>');
           })
      .def(
          "graph", [](const Expr& self) { return text_of(self); },
          "Returns the graph behind this value as text, one op a line.");
}

}  // namespace

void bind_exprs(nb::module_& module) {
  bind_dim(module);
  nb::class_<Expr> expr(module, "Expr", nb::is_weak_referenceable(),
                        "A value in a graph. Building one computes nothing; Team.function compiles "
                        "it.");
  def_operators(expr);
  def_array_protocol(expr);
  nb::class_<Shared, Expr>(module, "Shared", "A variable that lives on the workers' devices.")
      .def_prop_ro("name", &Shared::name, "For messages, tasks and checkpoints.")
      .def("__repr__", [](const Shared& self) {
        return text_of("<tutti.Shared '", self.name(), "' ", Type{self.dtype(), self.dims()}, '>');
      });

  module.def("input", adapt([](const std::string& name, DType dtype, const Dims& shape) {
               return input(name, {dtype, shape.items});
             }),
             "name"_a, "dtype"_a, "shape"_a = nb::tuple(),
             "A placeholder for an argument. If its first axis is `rows`, it is split over the "
             "workers.");
  module.def(
      "shared",
      adapt([](const std::string& name, const Array& initial, const std::optional<Dims>& shape) {
        return shape ? shared(name, initial, shape->items) : shared(name, initial);
      }),
      "name"_a, "initial"_a, "shape"_a = nb::none(),
      "A variable, which starts as a copy of `initial`. Only an axis that `shape` names may "
      "change its length.");
  module.def("constant", adapt([](const Array& value) { return constant(value); }), "value"_a,
             "A copy of the array, as part of the graph.");
  module.def("grad", adapt([](Arg scalar, const Expr* x) { return grad(scalar, *x); }), "scalar"_a,
             "with_respect_to"_a,
             "The gradient of a floating-point scalar, or its gradients for a list of values.");
  module.def("grad",
             adapt([](Arg scalar, const std::vector<Expr>& xs) { return grad(scalar, xs); }),
             "scalar"_a, "with_respect_to"_a);
  module.def("combine", adapt(combine), "piece"_a, "op"_a, "scope"_a = "team",
             "Computes `piece` from each micro-batch alone, and reduces those values.");
  module.def("global_", adapt(global), "serial"_a,
             "What `serial` would be on one device that had the whole batch.");
  module.def("per_piece", adapt(per_piece), "piece"_a,
             "`piece` as each micro-batch computes it from its own rows.");
  module.def("flops", adapt(flops), "values"_a,
             "The arithmetic in the products behind these values. Named axes count as 1.");
}

}  // namespace tutti::python
