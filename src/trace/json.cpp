#include "trace/json.hpp"

#include <bit>
#include <unordered_map>
#include <vector>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "trace/json_bytes.hpp"
#include "trace/limits.hpp"

namespace tenure::trace {
namespace {

// Its public functions are what nlohmann's SAX parser calls.
class JsonReader {
 public:
  JsonReader(Input& input, Document& document, std::string_view key,
             const std::function<bool(Value)>& consume)
      : bytes_(input), document_(document), key_(key), consume_(consume) {}

  Value read() {
    nlohmann::json::sax_parse(JsonBytes::Iterator{&bytes_}, JsonBytes::Iterator{&bytes_}, this);
    bytes_.settle();
    return stack_.front();
  }

  bool null() { return add({}); }
  bool boolean(bool value) { return add({Value::Type::integer, 0, value ? 1U : 0U}); }
  bool number_unsigned(std::uint64_t value) { return add_number(Value::Type::integer, value); }
  bool binary(const nlohmann::json::binary_t& /*not in JSON*/) { return null(); }
  bool key(const std::string& text) { return string(text); }
  bool start_object(std::size_t /*size*/) { return open(Value::Type::dict); }
  bool start_array(std::size_t /*size*/) { return open(Value::Type::list); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool number_integer(std::int64_t value) {
    return add_number(value < 0 ? Value::Type::negative : Value::Type::integer,
                      static_cast<std::uint64_t>(value));
  }

  bool number_float(double value, const std::string& /*text*/) {
    return add_number(Value::Type::real, std::bit_cast<std::uint64_t>(value));
  }

  bool string(const std::string& text) {
    bytes_.note_value();
    if (!shares()) {
      return add(document_.add_text(text));
    }
    const auto [known, added] = texts_.try_emplace(text);
    return add(added ? known->second = document_.add_text(text) : known->second);
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) {
    bytes_.settle();
    const Input& input = document_.input();
    if (bytes_.ran_out()) {
      input.fail(fmt::format("byte {}: the JSON is cut short", input.position()));
    }
    // Its own wording starts with a code and a position, and may end with a long quotation.
    std::string_view cause = error.what();
    const std::size_t dash = cause.find(" - ");
    cause.remove_prefix(dash != cause.npos ? dash + 3 : cause.find(']') + 2);
    input.fail(fmt::format("byte {}: the JSON is damaged: {}", input.position() - 1,
                           printable(cause.substr(0, cause.find("; last read")).substr(0, 120))));
  }

 private:
  struct Level {
    Value::Type type;
    std::size_t first;  // in `stack_`
    bool offers;
    Document::Extent before_item;
  };

  // A snapshot repeats the same few frames all through, so equal texts and lists are stored once.
  // What is on offer may be forgotten, and so cannot be shared.
  bool shares() const noexcept { return !on_offer_; }

  bool add_number(Value::Type type, std::uint64_t bits) {
    bytes_.note_value();
    return add({type, 0, bits});
  }

  bool add(Value value) {
    bytes_.settle();
    document_.count_value();
    stack_.push_back(value);
    if (!levels_.empty() && levels_.back().offers) {
      Level& level = levels_.back();
      if (consume_(value)) {
        stack_.pop_back();
        document_.shrink_to(level.before_item);
      }
      level.before_item = document_.extent();
    }
    return true;
  }

  bool open(Value::Type type) {
    if (levels_.size() == max_nesting) {
      bytes_.settle();
      document_.fail_too_deep();
    }
    const bool at_key = levels_.size() == 1 && levels_[0].type == Value::Type::dict &&
                        equals_ignoring_case(document_.text(stack_.back()), key_);
    const bool offers = type == Value::Type::list && (levels_.empty() || at_key);
    on_offer_ = on_offer_ || offers;
    levels_.push_back({type, stack_.size(), offers, document_.extent()});
    return true;
  }

  bool close() {
    const Level level = levels_.back();
    levels_.pop_back();
    const Value container = container_of(level.type, std::span(stack_).subspan(level.first));
    stack_.resize(level.first);
    on_offer_ = on_offer_ && !level.offers;
    return add(container);
  }

  Value container_of(Value::Type type, std::span<const Value> items) {
    Value* known = nullptr;
    if (shares()) {
      auto hash = static_cast<std::uint64_t>(type);
      for (const Value item : items) {
        hash = std::rotl(hash ^ item.bits, 23) * 0x9e3779b97f4a7c15;
      }
      known = &recent_[hash >> (64 - recent_bits)];
      const std::span<const Value> held = document_.items(*known);
      if (known->type == type && std::equal(held.begin(), held.end(), items.begin(), items.end())) {
        return *known;
      }
    }
    const Value container = document_.add_container(type);
    document_.add_items(container, items);
    return known != nullptr ? *known = container : container;
  }

  static constexpr int recent_bits = 14;

  JsonBytes bytes_;
  Document& document_;
  std::string_view key_;
  const std::function<bool(Value)>& consume_;
  std::vector<Value> stack_;
  std::vector<Level> levels_;
  bool on_offer_ = false;
  std::unordered_map<std::string, Value> texts_;
  std::vector<Value> recent_{std::size_t{1} << recent_bits};  // containers, by their hash
};

}  // namespace

bool starts_as_json(std::string_view text) {
  text = strip(text);
  if (!text.starts_with('{') && !text.starts_with('[')) {
    return false;
  }
  const std::string_view next = strip(text.substr(1)).substr(0, 1);
  return text[0] == '{' || std::string_view("{[]\"").find(next) != text.npos;
}

Value read_json(Input& input, Document& document, std::string_view key,
                const std::function<bool(Value)>& consume) {
  return JsonReader(input, document, key, consume).read();
}

}  // namespace tenure::trace
