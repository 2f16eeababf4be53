// Tokenizes and parses PTX.
#include "tests/sim/interpreter/syntax.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstring>

#include "tests/sim/interpreter/errors.h"

namespace sim::ptx {
namespace {

class Tokens {
  public:
    explicit Tokens(std::string_view text) : rest(text) {
        next();
    }

    Word peek() const {
        return ahead;
    }

    Word next() {
        Word token = ahead;
        do {
            rest.remove_prefix(std::min(rest.find_first_not_of(" \t\r\n"), rest.size()));
            ahead = rest.substr(0, token_length());
            rest.remove_prefix(ahead.size());
        } while (ahead.size() > 1 && ahead[0] == '/');
        return token;
    }

    bool take(Word token) {
        if (ahead != token)
            return false;
        next();
        return true;
    }

    void expect(Word token) {
        if (!take(token))
            refuse();
    }

    Word word() {
        if (ahead.empty() || !is_in_word(ahead[0]))
            refuse();
        return next();
    }

    uint64_t number() {
        return literal_bits(word());
    }

    void skip_past(Word token) {
        while (!take(token))
            if (next().empty())
                refuse();
    }

    void skip_line() {
        rest.remove_prefix(std::min(rest.find('\n'), rest.size()));
        next();
    }

    [[noreturn]] void refuse() const {
        throw Unsupported("cannot parse the PTX at: " + std::string(ahead) +
                          std::string(rest.substr(0, rest.find('\n'))));
    }

  private:
    static bool is_in_word(char c) {
        return isalnum(c) || c == '_' || c == '$' || c == '%' || c == '.' || c == '-';
    }

    size_t length_through(Word closer, size_t from) const {
        size_t found = rest.find(closer, from);
        return found == Word::npos ? rest.size() : found + closer.size();
    }

    // A comment is a token too, which `next` drops.
    size_t token_length() const {
        if (rest.substr(0, 2) == "//")
            return length_through("\n", 2);
        if (rest.substr(0, 2) == "/*")
            return length_through("*/", 2);
        if (rest.substr(0, 1) == "\"")
            return length_through("\"", 1);
        size_t length = 0;
        while (length < rest.size() && (is_in_word(rest[length]) || rest.substr(length, 2) == "::"))
            length += rest[length] == ':' ? 2 : 1;
        return std::max<size_t>(length, 1);
    }

    std::string_view rest;
    Word ahead;
};

bool is_space(Word word) {
    return word == ".reg" || word == ".param" || word == ".local" || word == ".shared" || word == ".global" ||
           word == ".const";
}

// The part of a declaration before its names.
Variable parse_type(Tokens &tokens) {
    if (!is_space(tokens.peek()))
        tokens.refuse();
    Variable variable{tokens.next(), ""};
    bool of_pointee = false;
    while (tokens.peek().substr(0, 1) == ".") {
        Word word = tokens.next();
        if (word == ".align") {
            uint64_t alignment = tokens.number();
            variable.alignment = of_pointee ? variable.alignment : alignment;
        } else if (word == ".ptr" || is_space(word)) {
            of_pointee = true;
        } else {
            variable.bytes = word == ".pred" ? 1 : literal_bits(word.substr(2)) / 8;
        }
    }
    variable.alignment = std::max(variable.alignment, variable.bytes);
    return variable;
}

void parse_contents(Tokens &tokens, Variable &variable, size_t element_bytes) {
    bool is_list = tokens.take("{");
    do {
        uint64_t bits = tokens.number();
        for (size_t i = 0; i < element_bytes; i++)
            variable.contents.push_back(char(bits >> 8 * i));
    } while (is_list && tokens.take(","));
    if (is_list)
        tokens.expect("}");
}

Variable parse_name(Tokens &tokens, Variable variable) {
    size_t element_bytes = variable.bytes;
    variable.name = tokens.word();
    if (tokens.take("<")) {
        variable.numbered = true;
        tokens.skip_past(">");
    }
    if (tokens.take("[")) {
        variable.external = tokens.peek() == "]";
        variable.bytes *= variable.external ? 0 : tokens.number();
        tokens.expect("]");
    }
    if (tokens.take("="))
        parse_contents(tokens, variable, element_bytes);
    if (variable.space == ".global" || variable.space == ".const")
        variable.contents.resize(variable.bytes);
    return variable;
}

std::vector<Variable> parse_declaration(Tokens &tokens) {
    Variable type = parse_type(tokens);
    std::vector<Variable> variables;
    do
        variables.push_back(parse_name(tokens, type));
    while (tokens.take(","));
    tokens.expect(";");
    return variables;
}

Operand parse_operand(Tokens &tokens) {
    Operand operand;
    operand.parenthesised = tokens.take("(");
    if (operand.parenthesised || tokens.take("{")) {
        while (!tokens.take(operand.parenthesised ? ")" : "}")) {
            operand.words.push_back(tokens.word());
            tokens.take(",");
        }
        return operand;
    }
    bool is_address = tokens.take("[");
    operand.negated = tokens.take("!");
    do
        operand.words.push_back(tokens.word());
    while (tokens.take("|"));
    if (tokens.take("+"))
        operand.offset = tokens.number();
    if (is_address)
        tokens.expect("]");
    return operand;
}

Statement parse_instruction_or_label(Tokens &tokens) {
    const char *start = tokens.peek().data();
    Statement statement{Statement::instruction};
    if (tokens.take("@"))
        statement.guard = parse_operand(tokens);
    statement.name = tokens.word();
    if (tokens.take(":"))
        return {Statement::label, statement.name};
    while (tokens.peek() != ";") {
        statement.operands.push_back(parse_operand(tokens));
        tokens.take(",");
    }
    statement.text = {start, size_t(tokens.next().data() - start)};
    return statement;
}

std::vector<Statement> parse_body(Tokens &tokens) {
    std::vector<Statement> body;
    int depth = 0;
    do {
        if (tokens.take("{")) {
            body.push_back({Statement::open_scope});
            depth++;
        } else if (tokens.take("}")) {
            body.push_back({Statement::close_scope});
            depth--;
        } else if (tokens.take(".pragma")) {
            tokens.skip_past(";");
        } else if (tokens.peek() == ".loc") {
            tokens.skip_line();
        } else if (is_space(tokens.peek())) {
            body.push_back({Statement::declaration});
            body.back().variables = parse_declaration(tokens);
        } else {
            body.push_back(parse_instruction_or_label(tokens));
        }
    } while (depth > 0);
    return body;
}

std::vector<Variable> parse_parameters(Tokens &tokens) {
    std::vector<Variable> parameters;
    if (tokens.take("("))
        while (!tokens.take(")")) {
            parameters.push_back(parse_name(tokens, parse_type(tokens)));
            tokens.take(",");
        }
    return parameters;
}

// One that is only declared has no body.
Function parse_function(Tokens &tokens) {
    Function function;
    function.results = parse_parameters(tokens);
    function.name = tokens.word();
    function.parameters = parse_parameters(tokens);
    while (tokens.peek() != "{") {
        if (tokens.take(";"))
            return function;
        if (tokens.take(".maxntid")) {
            function.max_threads = tokens.number();
            while (tokens.take(","))
                function.max_threads *= tokens.number();
        } else if (tokens.take(".minnctapersm") || tokens.take(".maxnreg")) {
            tokens.number();
        } else {
            tokens.expect(".noreturn");
        }
    }
    function.body = parse_body(tokens);
    return function;
}

} // namespace

uint64_t literal_bits(Word number) {
    bool negative = number.substr(0, 1) == "-";
    Word digits = number.substr(negative, number.find('U') - negative);
    // 0f and 0d give the bits of a float and a double.
    bool hexadecimal = digits.size() > 2 && digits[0] == '0' && strchr("xXfFdD", digits[1]);
    digits.remove_prefix(hexadecimal ? 2 : 0);
    uint64_t bits = 0;
    auto [end, error] = std::from_chars(digits.begin(), digits.end(), bits, hexadecimal ? 16 : 10);
    if (error != std::errc() || end != digits.end())
        throw Unsupported("cannot parse the PTX's number " + std::string(number));
    return negative ? -bits : bits;
}

Module parse(std::string_view text) {
    Module module;
    for (Tokens tokens(text); !tokens.peek().empty();) {
        Word word = tokens.peek();
        if (word == ".version" || word == ".target" || word == ".address_size" || word == ".file") {
            tokens.skip_line();
        } else if (word == ".visible" || word == ".extern" || word == ".weak") {
            tokens.next();
        } else if (tokens.take(".section")) {
            tokens.skip_past("}");
        } else if (tokens.take(".entry") || tokens.take(".func")) {
            Function function = parse_function(tokens);
            if (!function.body.empty())
                module.functions[function.name] = std::move(function);
        } else {
            for (Variable &variable : parse_declaration(tokens))
                module.variables[variable.name] = std::move(variable);
        }
    }
    return module;
}

} // namespace sim::ptx
