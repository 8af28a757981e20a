#include "isa/syntax.h"

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "runtime/stop.h"

namespace {

// Splits at spaces and commas that are outside brackets.
std::vector<std::string> words_of(const std::string& text) {
  std::vector<std::string> words(1);
  int depth = 0;
  for (const char letter : text) {
    if (letter == '[' || letter == '(') depth++;
    if (letter == ']' || letter == ')') depth--;
    if (depth > 0 || (letter != ',' && !std::isspace(letter))) {
      words.back() += letter;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  if (words.size() > 1 && words.back().empty()) words.pop_back();
  return words;
}

bool is_bare_modifier(std::string_view word) {
  constexpr std::array names = {"glc",   "slc",  "scc", "sc0", "sc1", "nt", "row_mirror", "row_half_mirror",
                                "clamp", "offen"};
  return std::ranges::count(names, word) > 0;
}

bool unwrap(std::string& word, std::string_view before, std::string_view after) {
  if (!word.starts_with(before) || !word.ends_with(after)) return false;
  word = word.substr(before.size(), word.size() - before.size() - after.size());
  return true;
}

bool is_number(const std::string& word) { return std::isdigit(word[word.starts_with('-') ? 1 : 0]); }

u64 constant_bits(const std::string& word, Type type) {
  if (word.find('.') != std::string::npos) {
    const double value = std::strtod(word.c_str(), nullptr);
    if (type == Type::Half) return std::bit_cast<u16>(static_cast<f16>(value));
    return bits_of(type) == 64 ? std::bit_cast<u64>(value) : std::bit_cast<u32>(static_cast<float>(value));
  }
  const u64 value = std::strtoull(word.c_str(), nullptr, 0);
  // A literal is printed in hexadecimal, and has 32 bits whatever the operand has.
  const bool is_literal = word.starts_with("0x") && value >> 32 == 0;
  if (is_literal && type == Type::Double) return value << 32;
  if (is_literal && type == Type::Signed64) return static_cast<i32>(value);
  return value;
}

bool read_special(const std::string& word, Operand& operand) {
  struct Special {
    const char* name;
    u32 index;
  };
  for (const auto [name, index] : {Special{"vcc", vcc}, {"exec", exec}, {"flat_scratch", flat_scratch}, {"m0", m0}}) {
    std::string half = word;
    if (!unwrap(half, name, "") || !(half.empty() || half == "_lo" || half == "_hi")) continue;
    operand.kind = Operand::Kind::Scalar;
    operand.index = half == "_hi" ? index + 1 : index;
    operand.width = half.empty() && index != m0 ? 2 : 1;
    return true;
  }
  if (word == "src_shared_base" || word == "src_private_base") {
    operand.kind = Operand::Kind::Constant;
    operand.constant = word == "src_shared_base" ? shared_aperture : scratch_aperture;
    return true;
  }
  return word == "off";
}

// `v7`, or `s[4:5]`.
bool read_register(const std::string& word, Operand& operand) {
  const char file = word[0];
  std::string range = word.substr(1);
  unwrap(range, "[", "]");
  if ((file != 's' && file != 'v' && file != 'a') || !is_number(range)) return false;
  const u32 first = std::stoul(range);
  const u32 last = std::stoul(range.substr(range.find(':') + 1));
  operand.kind = file == 's' ? Operand::Kind::Scalar : Operand::Kind::Vector;
  operand.index = file == 'a' ? first_accumulator + first : first;
  operand.width = last - first + 1;
  return true;
}

}  // namespace

Syntax::Syntax(const std::string& text) : text(text) {
  const std::vector<std::string> words = words_of(text);
  mnemonic = words.front();
  for (const char* encoding : {"_e32", "_e64", "_sdwa", "_dpp"}) unwrap(mnemonic, "", encoding);
  for (size_t index = 1; index < words.size(); index++) {
    const std::string& word = words[index];
    const size_t colon = word.find(':');
    if (colon < word.find('[')) {
      modifiers[word.substr(0, colon)] = word.substr(colon + 1);
    } else if (is_bare_modifier(word)) {
      modifiers[word] = "";
    } else {
      operands.push_back(word);
    }
  }
}

Operand Syntax::take_operand(Type type) {
  if (operands.empty()) refuse();
  std::string word = operands.front();
  operands.erase(operands.begin());

  Operand operand;
  operand.sign_extend = unwrap(word, "sext(", ")");
  operand.negate = unwrap(word, "neg(", ")") || (!is_number(word) && unwrap(word, "-", ""));
  operand.absolute = unwrap(word, "|", "|");
  unwrap(word, "lit(", ")");
  if (is_number(word)) {
    operand.kind = Operand::Kind::Constant;
    operand.constant = constant_bits(word, type);
  } else if (!read_special(word, operand) && !read_register(word, operand)) {
    refuse();
  }
  return operand;
}

std::optional<std::string> Syntax::take(const std::string& name) {
  const auto found = modifiers.extract(name);
  if (!found) return std::nullopt;
  return found.mapped();
}

bool Syntax::take_flag(const std::string& name) { return take(name).has_value(); }

i64 Syntax::take_number(const std::string& name) {
  const std::string value = take(name).value_or("0");
  if (!is_number(value)) refuse();
  return std::strtoll(value.c_str(), nullptr, 0);
}

u32 Syntax::take_bits(const std::string& name, u32 otherwise) {
  const std::optional<std::string> list = take(name);
  if (!list) return otherwise;
  u32 bits = 0;
  for (size_t item = 0; 2 * item + 1 < list->size(); item++) {
    if ((*list)[2 * item + 1] == '1') bits |= 1U << item;
  }
  return bits;
}

void Syntax::refuse() const { lacks("the instruction " + text); }
