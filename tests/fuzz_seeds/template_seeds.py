"""Templates that cover the language: the fuzzer's seeds, and the cases that test_chat_template.py gives to Jinja2."""

from pathlib import Path

# Each line is printed with {{ }}.
EXPRESSIONS = r"""
1, -2, 1_000, 0x1F, 0o17, 0b101, 1.5, 1e3, 2.5E-7, 1e16, 1e15, 0.0001, 0.1 + 0.2, -0.0, 1e22, 123456789.125
true, False, none, None, (), (1,), [], {}, [1, [2, (3, 4)], {'a': {'b': none}},], {1: 2, 1.0: 3, true: 4}
['a"b', "a'b", 'a\'"b', 'tab\t\n\r\\', '\x00\x7f\u00a0\u00ad\u200b\U000e0001', 'é日😀', '\101\q', 'a' "b" 'c']
7 // 2, -7 // 2, 7 // -2, 7 % 3, -7 % 3, 7 % -3, 7 / 2, 6 / 3, 7.5 // 2, -7.5 % 2, 2 ** 10, 2 ** -1, 2 ** 0.5
2 ** 3 ** 2, -2 ** 2, 1 + 2 * 3, 2 * 3 ~ 4, 'a' ~ 1 ~ none ~ missing, true + true, - - 3, +true, -3 | abs
'ab' * 2, 2 * [0], 'a' * -1, (1,) * 2, [1] + [2], (1,) + (2,), '' * 1000000000000
1 < 2 < 3, 3 > 2 > 2, 'a' < 'b', 'é' > 'z', [1, 2] < [1, 3], [1] <= [1, 0], 1 == 1.0, true == 1, [1] == (1,)
{'a': 1, 'b': 2} == {'b': 2, 'a': 1}, none == missing, missing == missing, missing != 1, '1' == 1, 2 >= 2.5
'a' in 'cat', '' in '', 1 in [1.0], 'x' not in {'x': 1}, 1 in missing, 2 in range(3), not 1 in [1], 1 in {'a': 1}
0 or '' or 'z', 1 and [] and 2, not none, (1 if 0), 1 if 0 else 2 if 0 else 3, missing or 'fallback'
'日本語です'[1], '日本語です'[-1], '日本語です'[1:3], '日本語です'[::-1], '日本語です'[3:0:-2], '日本語です'[9]
[1, 2, 3][1:], [1, 2, 3][:-1], [1, 2, 3][::-1], [1, 2, 3][-9:9:2], [1, 2, 3][2:1], (1, 2)[:1], [1, 2][true], ''[::-1]
range(3), range(1, 9, 3) | list, range(5, 0, -2) | list, range(10)[2:8:2], range(4)[-1], range(0) | length
[[1, 2]].0.1, {'a': 1}.a, {'a': 1}['b'], none.a, none[0], (5).x, {'items': 1}['items'], {(1, 2): 3}[1, 2]
{'items': 1}.items(), {'a': 1}.keys(), {'a': 1}.values() | list, {'a': 1}.get('b'), {'a': 1}.get('b', 2)
{'update': 1}.update is defined, {'update': 1}['update'], {'a': 1}.keys() == {'a': 2}.keys(), {'a': 1}.copy()
''.__class__, {'_x': 1}._x, [1, 2, 1].count(1), [1, 2, 1].index(1, 1), 'a'.title is defined, {'a': 1} | attr('a')
' a  b\u3000c '.split(), ' a b c '.split(None, 1), ' a b c '.rsplit(None, 1), 'a,,b,'.split(','), ''.split(',')
'a::b::c'.split('::', 1), 'a::b::c'.rsplit('::', maxsplit=1), 'aaa'.rsplit('aa'), ''.split(), 'a b'.split(sep=' ')
' \n a\u00a0'.strip(), 'xxaxx'.lstrip('x'), 'aé日é'.rstrip('é日'), ' a '.strip(''), ' a '.strip(none)
'abc'.startswith(('x', 'a')), 'abc'.endswith('bc'), 'abc'.startswith('b', 1), 'abc'.startswith('', 4), 'é'.count('')
'日本日本'.find('本'), '日本日本'.rfind('本'), '日本日本'.index('日', 1), 'a'.find('b'), 'aaaa'.count('aa')
'aaa'.replace('a', 'bb', 2), 'é日'.replace('', '-'), ''.replace('', '-'), 'ab'.replace('', '-', 2), 12 | replace(1, 3)
'a=b=c'.partition('='), 'a=b=c'.rpartition('='), 'a'.rpartition('='), 'abc'.removeprefix('a').removesuffix('c')
'a\nb\r\nc\rd\u2028e\n'.splitlines(), 'a\r\n\nb'.splitlines(true), '-'.join('abc'), ', '.join({'a': 1, 'b': 2})
'straße ﬁn é'.upper(), 'İÉ ΟΔΟΣ Σ'.lower(), 'hELLO wORLD'.capitalize(), "they're a-b".title(), 'aBß'.swapcase()
'a1'.isalnum(), 'é'.isalpha(), '12'.isdigit(), ''.isdigit(), ' \n'.isspace(), 'a1'.islower(), 'é'.isascii()
'é'.center(4, '*'), 'ab'.center(5), 'a'.ljust(3), 'a'.rjust(3, '日'), '-5'.zfill(4), 'a' | center(7)
'{} {}'.format(1, 'a'), '{1}{0}{{}}'.format('a', 'b'), '{x.a} {x[a]!r} {y[0]}'.format(x={'a': 'q'}, y=[none])
'{:>5}|{:*^6}|{:05d}|{:+.2f}|{:,}|{:#x}|{:.1%}|{:.2}|{:e}'.format('é', 'ab', -42, 2.345, 1234567, 255, 0.5, 'xyz', 9)
'%s-%d-%5.1f-%-4s-%03d-%x-%r-%%-%c-%g' % ('a', 2.9, 3.14159, 'é', 7, 255, 'q', 233, 1e-5), '%(a)s' % {'a': [1]}
'%s and %s' | format(1, none), '%(n)03d' | format(n=5), '%s' % [1], '%s' % missing
{'a': [1, 2.0, none, true], 'é': 'q"\\\n\x01\x7f<😀>', 1: {}, none: [], 2.5: ()} | tojson
{'b': [1, {'c': []}], 'a': {}} | tojson(indent=2), [1] | tojson(indent=0), [[1]] | tojson(indent='\t')
{'b': 'é😀\x7f', 'a': 1} | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')), 'é' | tojson(2)
['nan' | float, 'inf' | float, '-Infinity' | float] | tojson, 'inf' | float, 'nan' | float
missing | default('d'), none | default('d'), '' | d('d', true), missing | default, 0 | default(1, boolean=true)
'42' | int, ' -4_2 ' | int, '4.9' | int, 'x' | int(7), 'ff' | int(base=16), -3.9 | int, none | int, [] | int
'1.5' | float, 2 | float, '' | float, '1e3' | float, '.5' | float, true | int, '007' | int, '1_' | int
2.5 | round, 3.5 | round, 2.675 | round(2), 2.1 | round(0, 'ceil'), 2.19 | round(1, 'floor'), 5 | round
1250 | round(-2), 1351.0 | round(-2), -0.2 | round(0, 'ceil')
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true), 'a\n\nb' | indent('> ', blank=true), '' | indent(first=true)
"it's (a) big-CAT" | title, 'aB' | capitalize, 5 | trim, '--a-' | trim('-'), none | upper, missing | lower
'one two three four' | truncate(9), 'one two three four' | truncate(9, true, '…', 0), 'a b_c, é' | wordcount
'<a "b">&\'' | e, '<' | safe | e, '<' | safe | forceescape, '<' + '>' | safe, '<' ~ '>' | safe, '<' | safe | trim + '>'
'日本' | length, {'a': 1} | count, missing | length, 'é日' | list, {'a': 1} | list, missing | list, [none] | string
[1, 2] | first, 'aé' | last, [] | first, {'a': 1, 'b': 2} | last, 'aé' | reverse, [1, 2] | reverse | list
[1, none, 'a'] | join(', '), [{'n': 1}, {'n': 2}] | join('+', attribute='n'), missing | join, 'abc' | join(1)
{'a': 1} | items | list, missing | items | list, {'b': 1, 'A': 2, 'a': 0} | dictsort
{'b': 1, 'A': 2, 'C': 0} | dictsort(true), {'b': 1, 'a': 2} | dictsort(by='value', reverse=true)
['b', 'A', 'a'] | sort, ['b', 'A', 'a'] | sort(true), ['b', 'C'] | sort(case_sensitive=true), [3, 1.5, true] | sort
[{'a': 1, 'b': 2}, {'a': 1, 'b': 1}, {'a': 0, 'b': 3}] | sort(attribute='a,b'), ['a', 'A', 'b'] | unique | list
[2, 1, 3] | min, ['a', 'B'] | max, [] | max, [[1, 9], [2, 0]] | max(attribute=1), [1, 2.5] | sum, [[1]] | sum(start=[])
['a', 'b'] | map('upper') | list, ['a'] | map('replace', 'a', 'b') | list, none | map('upper') | list
[{'a': {'b': [7]}}, {}] | map(attribute='a.b.0', default=0) | list, [{}] | map(attribute='a') | list
[0, 1, 2] | select | list, [1, 2, 3] | reject('odd') | list, [1, 2, 3] | select('>', 1) | first
messages | selectattr('role', 'in', ['user']) | map(attribute='content') | list, none | selectattr('a') | list
messages | rejectattr('role', 'equalto', 'user') | list | length, 'yes' if [] | select else 'no'
[{'k': 'b'}, {'k': 'A'}, {'k': 'a'}] | groupby('k'), ([{'k': 1}] | groupby('k'))[0].grouper
range(5) | batch(2) | list, range(5) | batch(2, 'x') | list, range(7) | slice(3) | list, range(7) | slice(3, 0) | list
3 is odd, 3 is not even, 9 is divisibleby 3, 9 is divisibleby(2), 1 is in [1], none is sameas none, 1 is sameas true
'a' is lower, 'A1' is upper, 1 is eq 1, 1 is ne 1, 1 is lt 2, 1 is ge 2, 'trim' is filter, 'nothing' is test
dict(a=1), dict([('a', 1)], b=2), dict({'a': 1}, **{'a': 2}), range(*[1, 3]), namespace(a=1), namespace({'a': 1}).a
strftime_now('%Y %% %z') | length, strftime_now('%d %b %Y') | length, strftime_now('%f') | length, strftime_now('')
{'a': {'b': 1}}, '}}', '{% x %}', tools, documents, add_generation_prompt
"""

STATEMENTS = [
    "a\n",
    "a\r\nb\rc\n\n",
    "  {% if true %}\n  a\n\t{% endif %}\n  b",
    "x {% if true %} a {% endif %} y\n  {{ 1 }}\n",
    "a \n {%- if true -%} \n b \n {%- endif -%} \n c {{- 1 -}} \u3000 d",
    "  {%+ if true +%}\na\n  {%+ endif %}\n{{+ 1 }}",
    "a\n  {# note #}\nb {#- note -#} c {#+ note +#}\nd{##}e{#-#} f",
    "{% if true %}\n  {% if true %}  {% endif %}\n{% endif %}{{ 1 }}  {% if true %}a{% endif %}",
    "  {% raw %}\n{{ a }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{ a } {{ 'two\nlines' }} {{ 'joined\\\nline' }} %} }} #} {",
    "{% if 0 %}a{% elif none %}b{% elif 1: %}c{% else %}d{% endif %}{% print 1 %}",
    "{% for x in 'aé日' %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last, "
    "loop.length, loop.previtem, loop.nextitem, loop.cycle('a', 'b'), loop.depth] }}{% endfor %}",
    "{% for x in range(9) if x is odd %}{{ x }}:{{ loop.index }}/{{ loop.length }}{{ loop.last }} {% endfor %}",
    "{% for x in [1, 1, 2] %}{{ loop.changed(x) }}{% endfor %}{% for x in missing %}a{% else %}b{% endfor %}",
    "{% for x in range(9) %}{% if x == 1 %}{% continue %}{% elif x == 3 %}{% break %}{% endif %}{{ x }}{% endfor %}",
    "{% for x in [1] %}{% break %}{% else %}else{% endfor %}{% for x in 1, 2 %}{{ x }}{% endfor %}",
    "{% for k, (a, b) in {'k': 'xy'}.items() %}{{ k, a, b }}{% endfor %}{% set a, b = 1, 2 %}{{ b, a }}",
    "{% for x in [1, [2, [3]], 4] recursive %}{{ loop(x) if x is iterable else (x, loop.depth) }}{% endfor %}",
    "{% for a in 'ab' %}{% set outer = loop %}{% for b in 'cd' if loop.first %}{{ outer.index }}{{ loop.index }}"
    "{% endfor %}{% endfor %}",
    "{% set n = namespace(on=true) %}{% for x in range(5) if n.on %}{{ x }}{% set n.on = x < 2 %}{% endfor %}",
    "{% set x = 0 %}{% for i in [1, 2] %}{{ x }}{% set x = i %}{{ x }}{% endfor %}{{ x }}{{ i }}",
    "{% if true %}{% set x = 1 %}{% endif %}{{ x }}{% with x = 2, y = x %}{{ x }}{{ y }}{% endwith %}{{ x }}{{ y }}",
    "{% macro m() %}{{ messages is defined }}{% endmacro %}{{ m() }}{% set messages = 1 %}{{ m() }}",
    "{% for i in [1] %}{{ messages is defined }}{% endfor %}{% set messages = messages[1:] %}",
    "{% set n = namespace(a=1) %}{% set n.a, n.b = 2, 3 %}{% set n.c %}x{% endset %}{{ n.a, n['b'], n.c, n.d }}",
    "{% set x | upper | trim %} a{{ 1 }} {% set y = 1 %}{% endset %}[{{ x }}{{ y }}]",
    "{% filter upper | replace('A', 'b') %}a{{ 'c' }}{% endfilter %}",
    "{% set g = [1, 2, 3] | select %}{{ g | first }}{{ g | list }}{{ g | list }}",
    "{% macro m(a, b=a ~ '!', c=none) %}{{ a, b, c }}{% endmacro %}{{ m(1) }}{{ m(c=3, a=2) }}{{ m() }}{{ m }}",
    "{% macro m(a) %}{{ a, varargs, kwargs }}{% endmacro %}{{ m(1, 2, 3, k=4) }}{{ m(*[1, 2], **{'z': 0}) }}",
    "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(40) | length }}",
    "{% macro a() %}{{ b() }}{{ x }}{% endmacro %}{% macro b() %}b{% endmacro %}"
    "{% for x in [1] %}{{ a() }}{% endfor %}",
    "{% macro m(t) %}<{{ caller(t, 2) }}>{% endmacro %}{% for i in [7] %}{% call(a, b) m(1) %}{{ a, b, i }}"
    "{% endcall %}{% endfor %}",
    "{% macro m() %}{{ caller is defined }}{% endmacro %}{{ m() }}{% call m() %}{% endcall %}",
    "{% generation %}\n{% set x = 1 %}a{% endgeneration %}\n{{ x }}",
    "{% set c = cycler('a', 'b') %}{% set j = joiner('|') %}{% for i in range(3) %}{{ j() }}{{ c.next() }}{% endfor %}"
    "{{ c.current }}{{ c.reset() }}{{ c.current }}",
    "{% for v in [missing, none, true, 0, 0.5, '', [], (), {}, range(1), {}.keys(), [] | select, namespace(), range] %}"
    "{% for t in ['defined', 'undefined', 'none', 'boolean', 'true', 'false', 'integer', 'float', 'number', 'string', "
    "'mapping', 'iterable', 'sequence', 'callable', 'escaped'] %}{{ [v] | select(t) | list | length }}{% endfor %}"
    "{{ 't' if v else 'f' }} {% endfor %}",
]

SNIPPETS = ["{{ " + line + " }}" for line in EXPRESSIONS.strip().split("\n")] + STATEMENTS

# Jinja2 rejects each of these.
FAULTS = r"""
{{ missing.a }}
{{ missing[0] }}
{{ missing + 1 }}
{{ 'a' + missing }}
{{ missing() }}
{{ missing < 1 }}
{{ missing | tojson }}
{{ missing | int }}
{{ 'a' + 1 }}
{{ 'a' + none }}
{{ 1 + 2 ~ 3 }}
{{ [1] + (2,) }}
{{ 1 < 'a' }}
{{ 1 in 'a' }}
{{ 'a' in none }}
{{ [] in {} }}
{{ 1 / 0 }}
{{ 1 % 0 }}
{{ none | length }}
{{ tools[1:] }}
{{ [1][::0] }}
{{ [1] | select | length }}
{{ {}.keys() | tojson }}
{{ 'a' | items | list }}
{{ [1].append(2) }}
{{ {}.update(a=1) }}
{{ 'a'.split('') }}
{{ ','.join([1]) }}
{{ '%s %s' % 1 }}
{{ '{} {}'.format(1) }}
{{ 'a' | trim(1, 2) }}
{{ 1 | nothing }}
{{ 1 is nothing }}
{{ range(100001) }}
{{ namespace(_a=1) }}
{{ }}
{{ 1 + }}
{{ (1 }}
{{ 'a }}
{{ '\x4' }}
{{ 1 ? 2 }}
{# a
{% raw %}a
{% if 1 %}
{% endif %}
{% if 1 %}{% endfor %}
{% break %}
{% for x in [1] %}{% macro m() %}{% break %}{% endmacro %}{% endfor %}
{% for x in none %}{% endfor %}
{% for a, b in [[1]] %}{% endfor %}
{% set a, b = 1, 2, 3 %}
{% set d = {} %}{% set d.a = 1 %}
{% set true = 1 %}
{% macro m() %}{% endmacro %}{{ m(1) }}
{% macro m(a) %}{% endmacro %}{{ m(1, a=1) }}
{% macro m() %}{% endmacro %}{% call m() %}{% endcall %}
{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}
{% include 'file' %}
{% do 1 %}
""".strip().split("\n")

TAGGED_CHAT = r"""
{%- set state = namespace(last_question=-1) %}
{%- for turn in messages if turn.role == 'user' %}
    {%- set state.last_question = messages.index(turn) %}
{%- endfor %}
{%- if tools %}
[tools]
    {% for tool in tools %}
{{ tool | tojson }}
    {% endfor %}
{%- endif %}
{% for turn in messages %}
    {% if turn.role == 'system' and not loop.first %}
        {{ raise_exception('Only the first message may be a system message.') }}
    {% endif %}
    {% set text = turn.content if turn.content is string else turn.content | map(attribute='text') | join('\n') %}
    {% set thought, _, answer = text.rpartition('</think>') %}
    {% set thought = turn.reasoning_content | default(thought.removeprefix('<think>')) | trim %}
    {% if loop.first or loop.previtem.role != turn.role %}
[{{ turn.role }}]
    {% endif %}
    {% if thought and loop.index0 > state.last_question %}
(thinking: {{ thought }})
    {% endif %}
{{ answer.lstrip('\n') }}
    {% for call in turn.tool_calls %}
        {% set given = call.function.arguments %}
{{ call.function.name }}({{ given if given is string else given | items | map('join', '=') | join(', ') }})
    {% endfor %}
{% endfor %}
{% if add_generation_prompt %}[assistant]{{ '(no thinking)' if enable_thinking is false }}{% endif %}
"""

TYPED_CHAT = r"""
{%- macro type_of(schema) -%}
    {%- if schema.enum -%}
        {{ schema.enum | map('tojson') | join(' | ') }}
    {%- elif schema.type == 'array' -%}
        {{ type_of(schema['items']) }}[]
    {%- elif schema.properties is mapping -%}
        {{ '{\n' }}
        {%- for name, field in schema.properties | dictsort %}
            {%- filter indent(2, true) %}
                {{- name }}{{ '?' if name not in schema.get('required', []) }}: {{ type_of(field) }}
            {%- endfilter %}{{ '\n' if loop.last else ',\n' }}
        {%- endfor -%}
        }
    {%- else -%}
        {{ {'integer': 'number'}.get(schema.type, schema.type) }}
    {%- endif -%}
{%- endmacro -%}
{%- macro section(title) %}<{{ title }}>{{ caller() | trim }}</{{ title }}>{% endmacro -%}
{{ bos_token }}
{%- for tool in (tools or []) | map(attribute='function') %}
    {%- call section('tool') %}{{ tool.name }}: {{ type_of(tool.parameters) }}{% endcall %}
{%- endfor %}
{%- for turn in messages %}
    {%- call section(turn['role'] | capitalize) %}
        {% generation %}{{ turn['content'] }}{% endgeneration %}
        {{- turn.tool_calls | tojson(indent=1) if 'tool_calls' in turn }}
    {%- endcall %}
{%- endfor %}
"""

CHAT_TEMPLATES = {"tagged": TAGGED_CHAT, "typed": TYPED_CHAT}


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for index, source in enumerate([*SNIPPETS, *FAULTS, *CHAT_TEMPLATES.values()]):
        (folder / f"{index:03}.jinja").write_bytes(source.encode())
