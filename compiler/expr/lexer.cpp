#include "compiler/expr/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

#include "runtime/support/text.h"

namespace heddle::expr {
namespace {

// A symbol comes before those that begin it.
constexpr std::array kSymbols =
    std::to_array<std::string_view>({"...", "**", "//", "<<", ">>", "<=", ">=", "==", "!=", "+", "-", "*", "/", "%",
                                     "&",   "|",  "^",  "~",  "<",  ">",  "=",  "(",  ")",  "[", "]", ",", ":"});
constexpr std::array kWords = std::to_array<std::string_view>({"and", "or", "not", "in"});
// What a C programmer would write, and what we call it.
constexpr std::array kForeign =
    std::to_array<std::pair<std::string_view, std::string_view>>({{"&&", "and"}, {"||", "or"}, {"!", "not"}});

bool is_digit(char c) { return c >= '0' && c <= '9'; }
// Bytes outside ASCII count as letters, so names may be in any script.
bool is_letter(char c) { return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' || (c & 0x80) != 0; }

// Finds where the bytes of a decoded JSON string were written. Positions must be asked for in order.
class SourceMap {
 public:
  explicit SourceMap(const Location& quote) : location_(quote) {
    in_string_ = quote && rest().starts_with('"');
    if (in_string_) ++location_.offset;
  }

  Location at(size_t position) {
    while (in_string_ && decoded_ < position && !rest().empty()) {
      const auto [written, decoded] = next_lengths();
      location_.offset += written;
      decoded_ += decoded;
    }
    return location_;
  }

 private:
  std::string_view rest() const {
    const std::string_view text = location_.source->text;
    return text.substr(std::min<size_t>(location_.offset, text.size()));
  }

  std::pair<size_t, size_t> next_lengths() const {
    const std::string_view text = rest();
    if (text[0] != '\\') return {1, 1};
    if (text.size() < 6 || text[1] != 'u') return {2, 1};
    unsigned code = 0;
    std::from_chars(&text[2], &text[2] + 4, code, 16);
    if (code >= 0xD800 && code < 0xDC00) return {12, 4};  // A surrogate pair.
    return {6, code < 0x80 ? 1 : code < 0x800 ? 2 : 3};
  }

  Location location_;
  bool in_string_ = false;
  size_t decoded_ = 0;
};

Scalar parse_number(const std::string& written, const Location& location) {
  std::string digits = written;
  std::erase(digits, '_');
  const char radix = digits.size() > 2 && digits[0] == '0' ? digits[1] | 0x20 : 0;
  const int base = radix == 'x' ? 16 : radix == 'o' ? 8 : radix == 'b' ? 2 : 10;
  const char* const first = digits.data() + (base == 10 ? 0 : 2);
  const char* const last = digits.data() + digits.size();
  const bool is_real = base == 10 && digits.find_first_of(".eE") != std::string::npos;
  double real = 0;
  int64_t whole = 0;
  const auto [end, error] = is_real ? std::from_chars(first, last, real) : std::from_chars(first, last, whole, base);
  if (end != last) fail_input(location, "{} is not a number", quote(written));
  if (error != std::errc()) fail_input(location, "{} is out of range for an {}", written, is_real ? "f64" : "i64");
  return is_real ? Scalar::from_float(real) : Scalar::from_int(whole);
}

class Lexer {
 public:
  Lexer(std::string_view text, const Location& quote, size_t skip) : text_(text), map_(quote), at_(skip) {}

  Token next() {
    while (std::string_view(" \t\r\n").find(peek()) != std::string_view::npos) ++at_;
    Token token{.location = map_.at(at_)};
    if (at_ >= text_.size()) return token;
    if (is_digit(peek()) || (peek() == '.' && is_digit(peek(1)))) {
      read_number(token);
    } else if (is_letter(peek())) {
      read_word(token);
    } else if (peek() == '\'' || peek() == '"') {
      read_text(token);
    } else {
      read_symbol(token);
    }
    return token;
  }

 private:
  char peek(size_t ahead = 0) const { return at_ + ahead < text_.size() ? text_[at_ + ahead] : '\0'; }

  void read_number(Token& token) {
    const bool hexadecimal = peek() == '0' && (peek(1) | 0x20) == 'x';
    const auto is_exponent_sign = [&] {
      return !hexadecimal && (peek() == '+' || peek() == '-') && (token.text.back() | 0x20) == 'e';
    };
    while (is_digit(peek()) || is_letter(peek()) || peek() == '.' || is_exponent_sign()) token.text += text_[at_++];
    token.kind = Token::Kind::Number;
    token.number = parse_number(token.text, token.location);
  }

  void read_word(Token& token) {
    while (is_letter(peek()) || is_digit(peek()) || (peek() == '.' && is_letter(peek(1)))) token.text += text_[at_++];
    if (token.text == "true" || token.text == "false") {
      token.kind = Token::Kind::Number;
      token.number = Scalar::from_bool(token.text == "true");
    } else if (token.text == "inf") {
      token.kind = Token::Kind::Number;
      token.number = Scalar::from_float(std::numeric_limits<double>::infinity());
    } else {
      token.kind = std::ranges::find(kWords, token.text) == kWords.end() ? Token::Kind::Name : Token::Kind::Symbol;
    }
  }

  void read_text(Token& token) {
    token.kind = Token::Kind::Text;
    const char mark = text_[at_++];
    while (at_ < text_.size() && peek() != mark) {
      if (peek() == '\\' && (peek(1) == '\\' || peek(1) == '\'' || peek(1) == '"')) ++at_;
      token.text += text_[at_++];
    }
    if (at_++ == text_.size()) fail_input(token.location, "this text has no closing quote");
  }

  void read_symbol(Token& token) {
    const std::string_view rest = text_.substr(at_);
    for (const auto& [foreign, ours] : kForeign) {
      if (rest.starts_with(foreign) && !rest.starts_with("!=")) {
        fail_input(token.location, "unexpected '{}'; did you mean '{}'?", foreign, ours);
      }
    }
    const auto found =
        std::ranges::find_if(kSymbols, [&](std::string_view symbol) { return rest.starts_with(symbol); });
    if (found == kSymbols.end()) fail_input(token.location, "unexpected character {}", quote(rest.substr(0, 1)));
    token.kind = Token::Kind::Symbol;
    token.text = *found;
    at_ += found->size();
  }

  std::string_view text_;
  SourceMap map_;
  size_t at_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view text, const Location& quote, size_t skip) {
  Lexer lexer(text, quote, skip);
  std::vector<Token> tokens;
  do {
    tokens.push_back(lexer.next());
  } while (tokens.back().kind != Token::Kind::End);
  return tokens;
}

}  // namespace heddle::expr
