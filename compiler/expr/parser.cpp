#include "compiler/expr/parser.h"

#include <algorithm>

#include "compiler/expr/lexer.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

using expr::Token;
using Kind = Expression::Kind;

// A tree with its measurements, so that the limits cost no second walk.
struct Tree {
  Expression root;
  int depth = 1;
  int size = 1;

  Tree(Kind kind, const Location& location) : root{.kind = kind, .location = location} {}

  void count(const Tree& part) {
    depth = std::max(depth, part.depth + 1);
    size += part.size;
    if (depth > kMaxExpressionDepth) too_deep(root.location);
    if (size > kMaxExpressionNodes) {
      fail_input(root.location, "the expression has more than {} parts", kMaxExpressionNodes);
    }
  }

  void add(Tree operand) {
    count(operand);
    root.operands.push_back(std::move(operand.root));
  }

  [[noreturn]] static void too_deep(const Location& location) {
    fail_input(location, "the expression is nested more than {} deep", kMaxExpressionDepth);
  }
};

Tree operation(Operator op, const Location& location, Tree first) {
  Tree tree(Kind::Operation, location);
  tree.root.op = op;
  tree.add(std::move(first));
  return tree;
}

Tree operation(Operator op, const Location& location, Tree first, Tree second) {
  Tree tree = operation(op, location, std::move(first));
  tree.add(std::move(second));
  return tree;
}

class Parser {
 public:
  explicit Parser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  Expression whole_expression() {
    Tree tree = expression();
    if (peek().is("=")) fail_input(peek().location, "unexpected '='; did you mean '=='?");
    if (peek().kind != Token::Kind::End) expected("an operator or the end of the expression");
    return std::move(tree.root);
  }

  ComputeStatement statement() {
    if (peek().kind != Token::Kind::Name) expected("the name that the statement defines");
    ComputeStatement statement{.name = peek().text, .location = peek().location};
    ++at_;
    statement.is_tensor = accept("[");
    if (statement.is_tensor && !accept("]")) {
      Tree left(Kind::Omitted, statement.location);
      indices(left, "]");
      statement.indices = std::move(left.root.indices);
    }
    expect("=");
    statement.value = whole_expression();
    return statement;
  }

 private:
  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(at_ + ahead, tokens_.size() - 1)]; }

  bool accept(std::string_view symbol) {
    if (!peek().is(symbol)) return false;
    ++at_;
    return true;
  }

  [[noreturn]] void expected(std::string_view what) const {
    const Token& token = peek();
    fail_input(token.location, "expected {}, found {}", what,
               token.kind == Token::Kind::End ? "the end of the expression" : quote(token.text));
  }

  void expect(std::string_view symbol) {
    if (!accept(symbol)) expected(quote(symbol));
  }

  // After an item of a list: whether another follows. A trailing comma is allowed.
  bool more(std::string_view closer) {
    if (accept(",")) return !accept(closer);
    if (!accept(closer)) expected(fmt::format("',' or '{}'", closer));
    return false;
  }

  std::optional<Operator> binary_operator() const {
    if (peek().is("not") && peek(1).is("in")) return Operator::In;
    for (auto i = static_cast<int>(Operator::Or); i <= static_cast<int>(Operator::Power); ++i) {
      if (peek().is(name_of(static_cast<Operator>(i)))) return static_cast<Operator>(i);
    }
    return std::nullopt;
  }

  // Takes the operators of this precedence and higher.
  Tree expression(int least = 0) {
    if (++nesting_ > kMaxExpressionDepth) Tree::too_deep(peek().location);
    Tree left = prefixed(least);
    for (auto op = binary_operator(); op && precedence(*op) >= least; op = binary_operator()) {
      if (is_comparison(*op)) {
        left = comparisons(std::move(left));
        continue;
      }
      const Location location = tokens_[at_++].location;
      Tree right = expression(*op == Operator::Power ? precedence(Operator::Negate) : precedence(*op) + 1);
      left = operation(*op, location, std::move(left), std::move(right));
    }
    --nesting_;
    return left;
  }

  Tree comparisons(Tree left) {
    std::optional<Tree> chain;
    for (auto op = binary_operator(); op && is_comparison(*op); op = binary_operator()) {
      const Location location = peek().location;
      const bool negated = accept("not");
      ++at_;
      Tree right = expression(precedence(*op) + 1);
      Tree link = operation(*op, location, std::move(left), right);
      if (negated) link = operation(Operator::Not, location, std::move(link));
      chain = chain ? operation(Operator::And, location, std::move(*chain), std::move(link)) : std::move(link);
      left = std::move(right);
    }
    return std::move(*chain);
  }

  Tree prefixed(int least) {
    const Location location = peek().location;
    if (accept("+")) return expression(precedence(Operator::Negate));
    for (const Operator op : {Operator::Negate, Operator::Invert, Operator::Not}) {
      if (precedence(op) >= least && accept(name_of(op))) return operation(op, location, expression(precedence(op)));
    }
    Tree tree = atom();
    while (accept("[")) tree = subscript(std::move(tree), location);
    return tree;
  }

  Tree atom() {
    const Token& token = peek();
    if (accept("(")) {
      Tree inner = expression();
      expect(")");
      return inner;
    }
    if (accept("[")) {
      Tree list(Kind::List, token.location);
      items(list, "]");
      return list;
    }
    if (token.kind == Token::Kind::Symbol || token.kind == Token::Kind::End) expected("a value");
    ++at_;
    if (token.kind == Token::Kind::Name && accept("(")) return call(token);
    Tree leaf(token.kind == Token::Kind::Name ? Kind::Name : Kind::Text, token.location);
    if (token.kind == Token::Kind::Number) {
      leaf.root.kind = Kind::Number;
      leaf.root.number = token.number;
    } else {
      leaf.root.text = token.text;
    }
    return leaf;
  }

  void items(Tree& owner, std::string_view closer) {
    if (accept(closer)) return;
    do {
      owner.add(expression());
    } while (more(closer));
  }

  // Whether a colon comes before the bracket that closes the one just read.
  bool colon_follows() const {
    int depth = 0;
    for (size_t i = at_; i < tokens_.size() && depth >= 0; ++i) {
      const Token& token = tokens_[i];
      if (depth == 0 && token.is(":")) return true;
      if (token.is("(") || token.is("[")) ++depth;
      if (token.is(")") || token.is("]")) --depth;
    }
    return false;
  }

  Tree subscript(Tree base, const Location& location) {
    Tree tree(colon_follows() ? Kind::Slice : Kind::Subscript, location);
    tree.add(std::move(base));
    if (tree.root.kind == Kind::Slice) {
      for (int part = 0; part < 3; ++part) {
        const bool separated = part == 0 || accept(":");
        const bool given = separated && !peek().is(":") && !peek().is("]");
        tree.add(given ? expression() : Tree(Kind::Omitted, location));
      }
      if (peek().is(",")) fail_input(peek().location, "only a list can be sliced, and it takes one slice");
      expect("]");
    } else if (!accept("]")) {
      bool has_ellipsis = false;
      do {
        const Location place = peek().location;
        const bool is_ellipsis = accept("...");
        if (is_ellipsis && has_ellipsis) fail_input(place, "'...' may appear only once in a subscript");
        has_ellipsis |= is_ellipsis;
        tree.add(is_ellipsis ? Tree(Kind::Ellipsis, place) : expression());
      } while (more("]"));
    }
    return tree;
  }

  // A statement's indices end with ']', and a reduction's with ':'.
  void indices(Tree& owner, std::string_view closer) {
    do {
      IndexSpec index{.name = peek().text, .location = peek().location};
      if (peek().kind != Token::Kind::Name && !peek().is("...")) expected("the name of an index");
      ++at_;
      if (std::ranges::count(owner.root.indices, index.name, &IndexSpec::name) > 0) {
        fail_input(index.location, "{} appears twice among these indices", quote(index.name));
      }
      if (owner.root.indices.size() > kMaxIndices) fail_input(index.location, "there are too many indices");
      if (!index.is_ellipsis() && accept("<")) {
        Tree bound = expression(precedence(Operator::BitOr));
        owner.count(bound);
        index.bound.push_back(std::move(bound.root));
      }
      owner.root.indices.push_back(std::move(index));
    } while (more(closer));
  }

  Tree call(const Token& name) {
    const std::optional<Reducer> reducer = find_reducer(name.text);
    const std::optional<Function> function = find_function(name.text);
    const std::optional<DType> dtype = parse_dtype(name.text);
    Tree tree(function ? Kind::Call : Kind::Cast, name.location);
    if (reducer && colon_follows()) {
      tree.root.kind = Kind::Reduction;
      tree.root.reducer = *reducer;
      indices(tree, ":");
      tree.add(expression());
      expect(")");
      return tree;
    }
    if (!function && reducer)
      fail_input(name.location, "{0} needs the indices that it reduces: {0}(k: ...)", name.text);
    if (!function && !dtype) {
      fail_input(name.location, "unknown function {}{}", quote(name.text), suggestion(name.text, callable_names()));
    }
    if (function) tree.root.function = *function;
    if (dtype) tree.root.dtype = *dtype;
    items(tree, ")");
    const size_t arity = function ? info(*function).arity : 1;
    if (tree.root.operands.size() != arity) {
      fail_input(name.location, "{} takes {}, found {}", name.text, plural(arity, "argument"),
                 tree.root.operands.size());
    }
    return tree;
  }

  static constexpr size_t kMaxIndices = 64;

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int nesting_ = 0;
};

}  // namespace

Expression parse_expression(std::string_view text, const Location& quote, size_t skip) {
  return Parser(expr::tokenize(text, quote, skip)).whole_expression();
}

ComputeStatement parse_statement(std::string_view text, const Location& quote) {
  return Parser(expr::tokenize(text, quote, 0)).statement();
}

}  // namespace heddle
