#include "trace/pickle.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/text.hpp"
#include "trace/limits.hpp"
#include "trace/pickle_opcodes.hpp"

namespace tenure::trace {
namespace {

using Type = Value::Type;

class Unpickler {
 public:
  Unpickler(Input& input, Document& document) : input_(input), document_(document) {}

  Value read() {
    for (;;) {
      start_ = input_.position();
      const auto opcode = static_cast<Opcode>(take_unsigned(1));
      if (opcode == Opcode::stop) {
        input_.peek(1);  // lets gzip compare its checksum
        return pop();
      }
      if (!run_scalar(opcode) && !run_container(opcode) && !run_control(opcode)) {
        refuse(opcode);
      }
    }
  }

 private:
  [[noreturn]] void fail(const std::string& reason) const {
    input_.fail(fmt::format("byte {}: {}", start_, reason));
  }

  [[noreturn]] void damaged(std::string_view detail) const {
    fail(fmt::format("the pickle is damaged: {}", detail));
  }

  std::string_view take(std::size_t size) {
    const std::string_view bytes = input_.peek(size);
    if (bytes.size() != size) {
      fail("the pickle is cut short");
    }
    input_.skip(size);
    return bytes;
  }

  std::uint64_t take_unsigned(std::size_t size) { return little_endian(take(size)); }

  Value take_signed(std::size_t size) {
    const std::string_view bytes = take(size);
    const bool negative = size != 0 && (bytes.back() & 0x80) != 0;
    if (size > 9 || (size == 9 && bytes.back() != 0)) {
      return {Type::other};
    }
    const std::uint64_t sign = negative && size < 8 ? ~std::uint64_t{0} << 8 * size : 0;
    return {negative ? Type::negative : Type::integer, 0, little_endian(bytes.substr(0, 8)) | sign};
  }

  Value take_text(std::size_t length_size) {
    const std::uint64_t size = take_unsigned(length_size);
    if (size > max_text_size) {
      fail(fmt::format("a text claims more than {}, which is the limit",
                       format_size(max_text_size)));
    }
    return document_.add_text(take(size));
  }

  bool push(Value value) {
    document_.count_value();
    stack_.push_back(value);
    return true;
  }

  // The index of the first of the top `count` values, none of which may lie under a mark.
  std::size_t top(std::size_t count) const {
    if (stack_.size() - (marks_.empty() ? 0 : marks_.back()) < count) {
      damaged("a value is missing");
    }
    return stack_.size() - count;
  }

  Value pop() {
    const Value value = stack_[top(1)];
    stack_.pop_back();
    return value;
  }

  std::size_t pop_mark() {
    if (marks_.empty()) {
      damaged("a mark is missing");
    }
    const std::size_t mark = marks_.back();
    marks_.pop_back();
    return mark;
  }

  void move_items(std::size_t first, Value container) {
    document_.add_items(container, std::span(stack_).subspan(first));
    stack_.resize(first);
  }

  bool make(Type type, std::size_t first) {
    const Value container = document_.add_container(type);
    move_items(first, container);
    return push(container);
  }

  bool extend(Type type, std::size_t first) {
    const std::size_t count = stack_.size() - first;
    const Value target = stack_[top(count + 1)];
    if (target.type != type || (type == Type::dict && count % 2 != 0)) {
      damaged("items are added to something that cannot hold them");
    }
    move_items(first, target);
    return true;
  }

  bool remember(std::uint64_t index) {
    if (index > document_.extent().values) {  // writers count up, so this bounds the memo
      damaged("a reference is out of range");
    }
    memo_.resize(std::max<std::size_t>(memo_.size(), index + 1), unset);
    memo_[index] = stack_[top(1)];
    return true;
  }

  bool recall(std::uint64_t index) {
    if (index >= memo_.size() || (memo_[index].type == unset.type && memo_[index].bits != 0)) {
      damaged("a reference leads nowhere");
    }
    return push(memo_[index]);
  }

  bool run_scalar(Opcode opcode) {
    switch (opcode) {
      case Opcode::none:
        return push({});
      case Opcode::newtrue:
      case Opcode::newfalse:
        return push({Type::integer, 0, opcode == Opcode::newtrue ? 1U : 0U});
      case Opcode::binint1:
        return push({Type::integer, 0, take_unsigned(1)});
      case Opcode::binint2:
        return push({Type::integer, 0, take_unsigned(2)});
      case Opcode::binint:
        return push(take_signed(4));
      case Opcode::long1:
        return push(take_signed(take_unsigned(1)));
      case Opcode::binfloat:
        return push({Type::real, 0, __builtin_bswap64(take_unsigned(8))});
      case Opcode::short_binunicode:
      case Opcode::short_binstring:
      case Opcode::short_binbytes:
        return push(take_text(1));
      case Opcode::binunicode:
      case Opcode::binstring:
      case Opcode::binbytes:
        return push(take_text(4));
      case Opcode::binunicode8:
      case Opcode::binbytes8:
        return push(take_text(8));
      default:
        return false;
    }
  }

  bool run_container(Opcode opcode) {
    switch (opcode) {
      case Opcode::empty_dict:
        return make(Type::dict, top(0));
      case Opcode::empty_list:
      case Opcode::empty_tuple:
      case Opcode::empty_set:
        return make(Type::list, top(0));
      case Opcode::tuple1:
        return make(Type::list, top(1));
      case Opcode::tuple2:
        return make(Type::list, top(2));
      case Opcode::tuple3:
        return make(Type::list, top(3));
      case Opcode::tuple:
      case Opcode::frozenset:
        return make(Type::list, pop_mark());
      case Opcode::append:
        return extend(Type::list, top(1));
      case Opcode::appends:
      case Opcode::additems:
        return extend(Type::list, pop_mark());
      case Opcode::setitem:
        return extend(Type::dict, top(2));
      case Opcode::setitems:
        return extend(Type::dict, pop_mark());
      default:
        return false;
    }
  }

  bool run_control(Opcode opcode) {
    switch (opcode) {
      case Opcode::proto:
        take(1);
        return true;
      case Opcode::frame:
        take(8);
        return true;
      case Opcode::mark:
        if (marks_.size() == max_nesting) {
          document_.fail_too_deep();
        }
        marks_.push_back(stack_.size());
        return true;
      case Opcode::pop:
        pop();
        return true;
      case Opcode::pop_mark:
        stack_.resize(pop_mark());
        return true;
      case Opcode::memoize:
        return remember(memo_.size());
      case Opcode::binput:
        return remember(take_unsigned(1));
      case Opcode::long_binput:
        return remember(take_unsigned(4));
      case Opcode::binget:
        return recall(take_unsigned(1));
      case Opcode::long_binget:
        return recall(take_unsigned(4));
      default:
        return false;
    }
  }

  [[noreturn]] void refuse_name(std::string_view module, std::string_view name) const {
    fail(
        fmt::format("the pickle names the class or function {}; a memory snapshot holds plain "
                    "data only, so it is refused and nothing was run",
                    quote(fmt::format("{}.{}", module, name))));
  }

  [[noreturn]] void refuse(Opcode opcode) {
    switch (opcode) {
      case Opcode::global:
      case Opcode::inst: {
        const std::string_view lines = input_.peek(256);
        const std::string_view module = lines.substr(0, lines.find('\n'));
        const std::string_view rest = lines.substr(std::min(module.size() + 1, lines.size()));
        refuse_name(module, rest.substr(0, rest.find('\n')));
      }
      case Opcode::stack_global:
        refuse_name(document_.text(stack_[top(2)]), document_.text(stack_[top(1)]));
      case Opcode::reduce:
      case Opcode::build:
      case Opcode::obj:
      case Opcode::newobj:
      case Opcode::newobj_ex:
      case Opcode::persid:
      case Opcode::binpersid:
      case Opcode::ext1:
      case Opcode::ext2:
      case Opcode::ext4:
        fail(
            "the pickle asks to call code; a memory snapshot holds plain data only, so it is "
            "refused and nothing was run");
      default:
        damaged(fmt::format("{:#04x} is no opcode of plain data", static_cast<int>(opcode)));
    }
  }

  static constexpr Value unset{Type::none, 0, 1};

  Input& input_;
  Document& document_;
  std::uint64_t start_ = 0;  // of the current opcode
  std::vector<Value> stack_;
  std::vector<std::size_t> marks_;
  std::vector<Value> memo_;
};

}  // namespace

bool is_pickle(Input& input) {
  const std::string_view start = input.peek(2);
  return start.starts_with('\x80') && (start.size() == 1 || (start[1] >= 2 && start[1] <= 5));
}

Value read_pickle(Input& input, Document& document) {
  return Unpickler(input, document).read();
}

}  // namespace tenure::trace
