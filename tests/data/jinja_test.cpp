#include <doctest/doctest.h>

#include "../support/refusal.hpp"
#include "data/jinja/template.hpp"
#include "spec/json.hpp"

namespace keel::test {
namespace {

std::string rendered(std::string const& source) {
  auto const variables = parse_json(R"({"xs": [3, 1, 2], "s": " é a,b,,c\n", "nothing": null,
      "tool": {"name": "f", "items": 1, "a": [1.0, true, null, {}], "q": "é\"<\n"},
      "people": [{"n": "b", "age": 2}, {"n": "A", "age": 1}, {"n": "c"}]})",
                                    "variables");
  auto const entries = jinja::from_value(variables).dict()->entries;
  return std::string(jinja::Template(source).render(entries).view());
}

/// Each with what Jinja 3.1 writes under Transformers' settings.
void check_all(std::initializer_list<std::pair<char const*, char const*>> cases) {
  for (auto const& each : cases) CHECK_MESSAGE(rendered(each.first) == each.second, each.first);
}

}  // namespace

TEST_SUITE("data.jinja") {
  TEST_CASE("white space goes as Transformers has it go") {
    check_all({
        {"a\n  {% if 1 %}\n b {% endif %}\n{# c #}\nd\n", "a\n b d"},
        {"a \n{{- 1 -}} \n b {#- c -#} d", "a1bd"},
        {" {%+ if 1 +%}\na{% endif %}\r\nb\r\n{{ 1 }}\nc", " \nab\n1\nc"},
        {"{% raw %}{{ a }} {%- endraw %}\nb", "{{ a }}b"},
        {R"({{ 'a\n\u00e9\x41\d' "b" }}{{ {'a': {'b': '}}'}}.a.b }})", "a\néA\\db}}"},
    });
  }

  TEST_CASE("operators and values are Python's") {
    check_all({
        {"{{ -7 // 2 }} {{ -7 % 3 }} {{ 7 / 2 }} {{ 2 ** 3 }} {{ 1e-5 }} {{ 2 * 1.0 }}",
         "-4 2 3.5 8 1e-05 2.0"},
        {"{{ 1 < 2 < 2 }} {{ 0 or 'a' }} {{ 1 and [] }} {{ 4 not in xs }} {{ 1 ~ none }}",
         "False a [] True 1None"},
        {"{{ xs[::-1] }} {{ xs[-2:] }} {{ s[1:4] }} {{ s[1] }} {{ xs.0 }}{{ xs[9] }}",
         "[2, 1, 3] [1, 2] é a é 3"},
        {"{{ tool }}", R"({'name': 'f', 'items': 1, 'a': [1.0, True, None, {}], 'q': 'é"<\n'})"},
        {"{{ (1,) + ('a',) }} {{ 'ab' * 2 }} {{ '%s-%d' % ('a', 2) }}", "(1, 'a') abab a-2"},
        {"{{ tool['items'] }} {{ tool.items is callable }} {{ tool.get('z', 5) }}", "1 True 5"},
        {"{{ missing }}|{{ missing | length }}|{{ nothing.a is defined }}|{{ 1 if 0 }}",
         "|0|False|"},
        {"{{ dict({'a': 1}, **{'b': 2}) }} {{ range(*xs[1:]) | list }}", "{'a': 1, 'b': 2} [1]"},
        {"{{ '<' + ('>' | safe) }} {{ '<' ~ ('>' | safe) }}", "&lt;> <>"},
    });
  }

  TEST_CASE("strings have Python's methods") {
    check_all({
        {"{{ s.split() }}{{ s.split(',', 1) }}{{ 'aaa'.rsplit('aa', 1) }}",
         R"(['é', 'a,b,,c'][' é a', 'b,,c\n']['a', ''])"},
        {"{{ s.strip(' é\n') }}|{{ s.find('a') }}|{{ s.count(',') }}|{{ s.endswith(('x', '\n')) }}",
         "a,b,,c|3|3|True"},
        {"{{ 'a=b=c'.rpartition('=') }}{{ 'a\\r\\nb'.splitlines() }}",
         "('a=b', '=', 'c')['a', 'b']"},
        {"{{ 'éß'.upper() }} {{ \"it's a\".title() }} {{ \"it's a\" | title }}",
         "ÉSS It'S A It's A"},
        {"{{ '{} {x}{{'.format(1, x=2) }} {{ '-'.join(['a', 'b']).replace('-', '+') }}",
         "1 2{ a+b"},
    });
  }

  TEST_CASE("filters and tests are Jinja's, and tojson is Transformers'") {
    check_all({
        {"{{ tool | tojson }}",
         R"({"name": "f", "items": 1, "a": [1.0, true, null, {}], "q": "é\"<\n"})"},
        {"{{ {'b': [1], 'a': []} | tojson(indent=1, sort_keys=true) }}",
         "{\n \"a\": [],\n \"b\": [\n  1\n ]\n}"},
        {"{{ ['é😀', 1] | tojson(ensure_ascii=true, separators=(',', ':')) }}",
         R"(["\u00e9\ud83d\ude00",1])"},
        {"{{ people | selectattr('age', 'defined') | sort(attribute='n') | map(attribute='n') | "
         "join }}",
         "Ab"},
        {"{{ xs | reject('odd') | list }}{{ xs | map('string') | unique | first }}{{ xs | max }}{{ "
         "xs | sum }}",
         "[2]336"},
        {"{{ {'b': 1, 'A': 2} | dictsort }}{{ 'y' if [] | select else 'n' }}",
         "[('A', 2), ('b', 1)]y"},
        {"{{ '' | default('a') }}{{ '' | d('b', true) }}{{ '4.7' | int }}{{ 2.675 | round(2) }}",
         "b42.67"},
        {"{{ 'a\n\nb' | indent(2) }}", "a\n\n  b"},
        {"{{ true is number }} {{ true is integer }} {{ tool is sequence }} {{ 0 is sameas false "
         "}}",
         "True False True False"},
    });
  }

  TEST_CASE("loops, macros and blocks have Jinja's scopes") {
    check_all({
        {"{% for x in xs if x > 1 %}{{ loop.previtem }}<{{ x }}/{{ loop.length }}>{{ loop.nextitem "
         "}}{% endfor %}",
         "<3/2>23<2/2>"},
        {"{% for x in range(9) %}{% if x is odd %}{% continue %}{% elif x > 4 %}{% break %}{% "
         "endif %}{{ x }}{% endfor %}",
         "024"},
        {"{% for k, v in {}.items() %}a{% else %}b{% endfor %}", "b"},
        {"{% set a = 0 %}{% set n = namespace(a=0) %}{% for x in xs if n.a < 4 %}{% set a = a + x "
         "%}"
         "{% set n.a = n.a + x %}{{ a }}{% endfor %}{{ a }}{{ n.a }}",
         "3104"},
        {"{% macro m(n, end='.') %}{{ n }}{{ m(n - 1, end=end) if n else end }}{% endmacro %}{{ "
         "m(2) }}",
         "210."},
        {"{% macro m() %}{{ x }}{{ y }}{% endmacro %}{% set y = 1 %}{% for x in xs %}{{ m() }}{% "
         "endfor %}",
         "111"},
        {"{% set a | upper %}b{% endset %}{% set c = a + 'c' %}{% set d = a + 'd' %}{{ a }}{{ c "
         "}}{{ d }}",
         "BBcBd"},
        {"{% filter trim %} {% with a = 1 %}{{ a }}{% endwith %} {% endfilter %}{{ a }}", "1"},
    });
  }

  TEST_CASE("what fails in Jinja, or is missing from Keel, is named with its line") {
    check_refused([] { rendered("\n{{ missing.a }}"); },
                  "line 2, the chat template looks into the undefined 'missing'");
    check_refused([] { rendered("{{ s + xs }}"); }, "'+' to a text and a list");
    check_refused([] { rendered("{{ xs.append(1) }}"); }, "'append'");
    check_refused([] { rendered("{{ s | wordwrap }}"); }, "filter 'wordwrap'");
    check_refused([] { rendered("{{ s.zfill(2) }}"); }, "method 'zfill'");
    check_refused([] { rendered("{{ xs | join(sep=1) }}"); }, "'sep'");
    check_refused([] { rendered("\n\n{% include 'a' %}"); }, "'include' on line 3");
  }

  TEST_CASE("a template that grows, nests or recurses without measure is stopped") {
    auto const repeat = [](std::string const& start, std::string const& step) {
      rendered("{% set n = namespace(x=" + start +
               ") %}{% for i in range(200) %}{% set n.x = " + step + " %}{% endfor %}");
    };
    check_refused([&] { repeat("'ab'", "n.x + n.x"); }, "16 MiB");
    check_refused([&] { repeat("[1]", "n.x + n.x"); }, "500000 items");
    check_refused([&] { repeat("[]", "[n.x]"); }, "too deeply");
    check_refused([&] { repeat("''", "'a' * 4000 * 4000"); }, "too much time or memory");
    check_refused([] { rendered("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}"); },
                  "too deeply");
  }
}

}  // namespace keel::test
