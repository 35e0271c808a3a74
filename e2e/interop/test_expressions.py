"""Random expressions on random rows must give the values, nulls, types and failures that DuckDB gives.

EXPRESSION_ROUNDS=200 makes a long run, and EXPRESSION_SEED=7 another one. No service is needed.
The grammar leaves out the differences that docs/expressions.md lists.
"""

# ruff: noqa: RUF001, SIM905

import base64
import json
import os
import re
import subprocess
import uuid
from decimal import Decimal
from pathlib import Path
from random import Random

import duckdb
import pyarrow as pa
import pytest

ROWS = 24
EXPRESSIONS = 500  # in a round
FIRST_SEED = int(os.environ.get("EXPRESSION_SEED", "1"))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("EXPRESSION_ROUNDS", "1")))

WORDS = [
    *"a b ab abc aaa A Z é É ß ẞ İ ı ſ ǅ Σ ς 日本 😀 % _ . , - @ x1 \\ ' \"".split(),
    *["@AZ[`az{ Mixed", "", " ", "  ", "\t", "\n", "\u00a0", "\u2003", "e\u0301", "\x01"],
]
NUMERALS = [
    *"0 1 -1 +7 007 2.5 -2.5 0.5 .49 1. 12.345 99.995 127 128 -129 32768 2147483647 2147483648".split(),
    *"9223372036854775807 -9223372036854775808 9223372036854775808 1e2 1.55e1 0.5e-1 1e400 1_000".split(),
    *"1__0 0x1F 0b11 nan inf -Infinity true F yes no on . - 1e 1,5 12345678901234567890.123456789".split(),
    *["", " 12 ", "1 2"],
]
DAYS = ["2031-03-04", "2024-02-29", "2023-02-29", "1969-12-31", "2021-3-28", "2021/10/31", "0099-01-01", "x"]
CLOCKS = ["12:34:56", "02:30:00", "23:59:59.9999996", "1:2:3.5", "24:00:00", "25:00:00", "12:34", "12"]
OFFSETS = ["", "", "Z", "+02", "-05:30", "+0100", " UTC", " Europe/Berlin", "x", " "]
ZONES = ["UTC", "Europe/Berlin", "america/new_york", "Asia/Kathmandu", "Australia/Lord_Howe", "Etc/GMT+5"]
# Each format, and texts that nearly or quite match it.
FORMATS = {
    "%d/%m/%Y": ["04/03/2031", "4/3/31", "31/02/2031", " 04/03/2031 ", "04/03/2031x"],
    "%Y%m%d%H%M%S": ["20310304120000", "2031030412000", "20310304240000"],
    "%b %-d, %y %I:%M %p": ["Mar 4, 31 12:05 am", "DEC  31, 69 12:05 PM", "Mar 4, 68 13:05 PM"],
    "%a, %d %B %Y %T %z": ["Tue, 04 March 2031 12:00:00 +0530", "Tue, 04 May 2031 12:00:00 -02"],
    "%x %X.%f": ["2031-03-04 12:00:00.5", "2031-03-04 12:00:00.123456", "2031-03-04 12:00:00.1234567"],
    "%c.%n": ["2031-03-04 12:00:00.123456789", "1931-03-04 12:00:00.12"],
    "%Y-%j %S.%g%%": ["2024-366 01.5%", "2023-366 01.123%", "2023-0 01.1%"],
    "%x %H:%M %Z": ["2021-03-28 02:30 Europe/Berlin", "2021-10-31 02:30 Europe/Berlin", "2021-1-1 2:3 UTC"],
}
DOCUMENTS = [
    '{"a": 1, "b": {"c": [1, 2.50, "x", null, true]}, "a b": "é\\u00e9\\n", "A": -0}',
    '{"a": "text", "a": 2, "b": [1e3, 1E-7, 12345678901234567890123, {"c": "\\ud83d\\ude00\\/"}]}',
    ' [ [1, 2], {"a": null}, "\\"]" ] ',
    *["{}", "[]", '"a"', "1.0", "null", '{"a": 1', "", "{'a': 1}"],
]


def integer(r, bits):
    limit = 2 ** (bits - 1)
    wide = r.randrange(-limit, limit) >> r.randrange(bits)
    return r.choice([r.randint(-3, 9), r.randint(-3, 9), r.randint(-200, 200), wide, limit - 1, -limit])


def real(r):
    odd = [0.0, -0.0, float("nan"), float("inf"), float("-inf"), 1e30, 1e15, 1e16, 1e-4, 1e-5, 2.0**63]
    plain = [r.randint(-20, 20) / 2, round(r.uniform(-999, 999), 3), r.gauss(0, 1) * 10 ** r.randint(-9, 22)]
    return r.choice(plain * 2 + [r.choice(odd)])


def decimals(precision, scale):
    def make(r):
        digits = r.choice(
            [r.randrange(10 ** r.randint(1, precision)), 10**precision - 1, 25 * 10**scale // 10, 0]
        )
        return Decimal(f"{r.choice('+-')}{digits}E-{scale}")

    return pa.decimal128(precision, scale), make


def micros(r):
    clock_change = r.choice([1616893200, 1635642000, 1615705200, 1636264800]) + r.randint(-8, 8) * 1800
    seconds = r.choice([r.randint(-(2**31), 2**31), r.randint(-2, 2), clock_change])
    return seconds * 10**6 + r.choice([0, 500000, r.randrange(10**6)])


def text(r):
    return "".join(r.choices(WORDS, k=r.randint(0, 5)))


def written_time(r):
    day, clock = r.choice(DAYS), r.choice(CLOCKS)
    return r.choice([day, clock, *[day + r.choice("T ") + clock + r.choice(OFFSETS)] * 4])


def nullable(make):
    return lambda r: None if r.random() < 0.12 else make(r)


def several(make):
    return lambda r: [nullable(make)(r) for _ in range(r.randint(0, 4))]


def item(r):
    return {"Sku": nullable(text)(r), "qty": r.randint(0, 3), "tags": nullable(several(text))(r)}


ITEM = pa.struct([("Sku", pa.string()), ("qty", pa.int32()), ("tags", pa.list_(pa.string()))])
COLUMNS = {
    "flag": (pa.bool_(), lambda r: r.random() < 0.5),
    "small": (pa.int32(), lambda r: r.randint(-4, 6)),
    "i32": (pa.int32(), lambda r: integer(r, 32)),
    "i64": (pa.int64(), lambda r: integer(r, 64)),
    "f32": (pa.float32(), real),
    "f64": (pa.float64(), real),
    "d4": decimals(4, 1),
    "d9": decimals(9, 2),
    "d18": decimals(18, 6),
    "d38": decimals(38, 10),
    "s": (pa.string(), text),
    "t": (pa.string(), text),
    "word": (pa.string(), lambda r: r.choice(WORDS)),
    "numeral": (pa.string(), lambda r: r.choice(NUMERALS)),
    "written": (pa.string(), written_time),
    "formatted": (pa.string(), lambda r: r.choice(r.choice(list(FORMATS.values())))),
    "tz_name": (pa.string(), lambda r: r.choice(ZONES)),
    "pattern": (pa.string(), lambda r: r.choice(["a", "a*", "^.", "(b|é)+", "\\w$", ""])),
    "doc": (pa.string(), lambda r: r.choice(DOCUMENTS)),
    "bytes": (pa.binary(), lambda r: r.choice([text(r).encode(), r.randbytes(r.choice([2, 16]))])),
    "id": (pa.uuid(), lambda r: uuid.UUID(int=r.getrandbits(128)).bytes),
    "d": (pa.date32(), lambda r: micros(r) // 86400_000_000),
    "clock": (pa.time64("us"), lambda r: micros(r) % 86400_000_000),
    "ts": (pa.timestamp("us"), micros),
    "tz": (pa.timestamp("us", "UTC"), micros),
    "ns": (pa.timestamp("ns"), lambda r: micros(r) * 1000 + r.choice([0, r.randrange(1000)])),
    "ints": (pa.list_(pa.int64()), several(lambda r: r.randint(-2, 6))),
    "words": (pa.list_(pa.string()), several(lambda r: r.choice(WORDS[:6]))),
    "item": (ITEM, item),
    "items": (pa.list_(ITEM), several(item)),
    "attrs": (
        pa.map_(pa.string(), pa.int32()),
        lambda r: [(key, r.choice([1, 2, None])) for key in r.sample(WORDS[:6], r.randint(0, 4))],
    ),
}


def quoted(*texts):
    return ["'" + text.replace("'", "''") + "'" for text in texts]


def rules(lines):
    return [rule.strip() for line in lines.strip().splitlines() for rule in line.split(" ; ")]


# What can end an expression of each kind.
LEAVES = {
    "bool": ["flag", "flag", "true", "FALSE"],
    "small": ["small", "small", "0", "1", "2", "3", "-1", "-2"],
    "int": ["small", "i32", "i64", "item.QTY", "ints[1]", "attrs['a']", "0", "2", "-1", "100", "3000000000"],
    "dec": ["d4", "d9", "d18", "d38", "0.5", "-12.25", "100.", ".001"],
    "float": ["f32", "f64", "f64", "1e0", "2.5e-1"],
    "text": ["s", "t", "word", "S", "item.sku", "items[-1]['Sku']", "words[2]", *quoted("", "a", "é", " ")],
    "date": ["d", "d", "DATE '2021-03-28'"],
    "stamp": [
        "ts",
        "tz",
        "ts",
        "tz",
        "TIMESTAMP '2021-03-28 02:30:00'",
        "TIMESTAMPTZ '1999-12-31 23:00:00-02'",
    ],
    "other": ["bytes", "id", "clock", "ns"],
    "nested": ["ints", "words", "item", "items", "attrs", "item.tags"],
}
# Choices that are no expressions of their own.
CHOICES = {
    "num": ["<int>", "<int>", "<dec>", "<float>"],
    "instant": ["<date>", "<stamp>", "<stamp>"],
    "exact": ["<int>", "<dec>", "<text>", "<bool>", "<instant>", "<other>"],
    "cmp": ["=", "==", "<>", "!=", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"],
    "not": ["", "NOT"],
    "op": ["+", "-", "*", "%"],
    "cast": ["CAST", "TRY_CAST"],
    "pick": ["coalesce", "ifnull", "least", "greatest", "nullif"],
    "inttype": ["TINYINT", "SMALLINT", "INTEGER", "BIGINT"],
    "dectype": ["DECIMAL", "DECIMAL(4,1)", "DECIMAL(2,2)", "NUMERIC(12)", "DECIMAL(18,9)", "DECIMAL(38,12)"],
    "stamptype": ["TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP WITH TIME ZONE"],
    "digits": ["0", "1", "2", "5"],
    "part": ["year", "quarter", "month", "week", "day", "dayofweek", "hour", "minute", "second"],
    "unit": quoted("year", "quarter", "month", "week", "day", "HOUR", "minutes", "second", "millisecond"),
    "zone": ["tz_name", *quoted(*ZONES)],
    "like": quoted("%", "a%", "%a", "%a%b%", "_", "__%", "%_a_%", "%É_", "a_c", "%\\%%", "%i%", "", "%a_"),
    "regexp": [
        "pattern",
        *quoted("a+", "^a|b$", "(a)(b)?", "\\b", "[^a-z]", "\\pL*", "(?i)É", ".", "a*?", "\\s"),
    ],
    "grouped": quoted("(a)(b)?", "(.)(.)", "(^|b)(a*)"),
    "path": quoted(
        "$", "$.a", "a", "a b", '$."a b"', "$.b.c[1]", "$.b[#-1].c", "/b/c/2", "$[0][1]", "/1/a", "$.b"
    ),
    "read": quoted(*FORMATS),
    # DuckDB garbles whatever follows %n.
    "write": quoted(
        "%c", "%a %A %b %B %p", "%-d.%-m.%y %-H %I %-j %j", "%f %g%% %n", "%G-%V-%u %U %W %w", "%z %Z"
    ),
}
# After =>, a rule has DuckDB's spelling if that differs, with $1 for the first part. DuckDB evaluates both sides of
# AND and OR unless it filters with them, and prints the sign of a NaN.
RULES = {
    "bool": rules("""
        <num> <cmp> <num> ; <num> <cmp> <num> ; <text> <cmp> <text> ; <instant> <cmp> <instant> ; <bool> <cmp> <bool>
        <int> <cmp> '2' ; numeral = <num> ; <instant> <cmp> '2021-03-28 01:00:00' ; <bool> = <int> ; <num> <cmp> NULL
        ns <cmp> <date> ; ns <cmp> ts ; clock <cmp> '12:00:00' ; bytes <cmp> 'a' ; id <cmp> '80000000-0000-0000-0000-000000000000'
        <bool> AND <bool> => CASE WHEN NOT $1 THEN false ELSE $1 AND $2 END
        <bool> OR <bool> => CASE WHEN $1 THEN true ELSE $1 OR $2 END
        flag OR i32 > 0 AND NOT small = 1 ; NOT <bool> ; NOT <int> ; NOT <num> + 1 > 2 IS NULL
        <exact> IS <not> NULL ; <nested> IS <not> NULL ; <bool> IS <not> TRUE ; <bool> IS <not> FALSE
        <num> <not> IN (1, 2, 0.5) ; <int> <not> IN (1, NULL, 2) ; <num> <not> IN (<num>, <num>) ; <text> <not> IN ('a', '', <text>)
        <text> <not> IN ('a', 'é') ; <num> <not> BETWEEN <num> AND <num> ; <text> BETWEEN 'a' AND <text>
        <text> <not> LIKE <like> ; <text> <not> ILIKE <like> ; <text> LIKE <text> ; <text> ILIKE <text>
        <text> LIKE <like> ESCAPE '\\' ; <text> || <text> LIKE <like> = flag
        starts_with(<text>, <text>) ; ends_with(<text>, <text>) ; contains(<text>, <text>)
        regexp_matches(<text>, <regexp>) ; regexp_matches(<text>, <regexp>, 'is') ; regexp_matches(<text>, '.', 'l')
        regexp_matches(<text>, numeral)
        list_contains(ints, <num>) ; list_contains(words, <text>) ; contains(item.tags, <text>)
        <cast>(<num> AS BOOLEAN) ; <cast>(numeral AS BOOLEAN) ; <pick>(<bool>, <bool>)
    """),
    "int": rules("""
        <int> <op> <int> ; <int> <op> <int> ; <int> // <int> ; -<int> ; abs(<int>) ; <int> - <int> * <int> % <int>
        -<int>::BIGINT ; round(<small>::BIGINT * 37, <small>) ; <pick>(<int>, <int>) ; coalesce(<int>, NULL, <int>)
        <cast>(<num> AS <inttype>) ; <cast>(numeral AS <inttype>) ; <bool>::<inttype> ; length(<text>) ; len(items)
        CASE WHEN <bool> THEN <int> WHEN <bool> THEN <int> END ; CASE <num> WHEN <num> THEN <int> WHEN 1 THEN 0 ELSE <int> END
        <part>(<instant>) ; extract(<part> FROM <instant>) ; <part>(ns) ; hour(clock) ; minute(clock) ; <date> - <date>
        epoch_ms(<instant>) ; epoch_us(<stamp>) ; ints[<small>] ; attrs[<text>] ; items[<small>].qty
    """),
    "dec": rules("""
        <dec> <op> <dec> ; <dec> <op> <int> ; <int> <op> <dec> ; -<dec> ; abs(<dec>) ; floor(<dec>) ; ceil(<dec>)
        round(<dec>) ; round(<dec>, <digits>) ; round(d9, -2) ; round(d38, -1) ; <cast>(<num> AS <dectype>) ; <cast>(numeral AS <dectype>)
        <pick>(<dec>, <dec>) ; <pick>(<dec>, <int>) ; if(<bool>, <dec>, <int>)
    """),
    "float": rules("""
        <float> <op> <num> ; <num> <op> <float> ; <num> / <num> ; <float> // <num> ; <dec> // <num> ; -<float> ; abs(<float>)
        floor(<float>) ; ceil(<float>) ; floor(<int>) ; round(<float>) ; round(<float>, <small>) ; <pick>(<float>, <num>)
        <cast>(<num> AS DOUBLE) ; <cast>(<num> AS FLOAT) ; <cast>(numeral AS DOUBLE) ; <cast>(numeral AS REAL) ; epoch(<stamp>::TIMESTAMP)
    """),
    "text": rules("""
        lower(<text>) ; upper(<text>) ; trim(<text>) ; ltrim(<text>) ; rtrim(<text>, <text>) ; trim(<text>, <text>)
        substring(<text>, <small>) ; substring(<text>, <small>, <small>) ; substr(<text>, <int>, <int>) ; lower(<text>)[<small>]
        replace(<text>, <text>, <text>) ; split_part(<text>, word, <small>) ; split_part(<text>, 'a', i64)
        <text> || <exact> ; <exact> || <exact> || word ; concat(<exact>, NULL, <exact>) ; <exact>::VARCHAR ; <float>::DOUBLE::TEXT => replace($1::DOUBLE::TEXT, '-nan', 'nan')
        d4::FLOAT::TEXT ; sha256(<text>) ; md5(<text>) ; sha256(bytes) ; decode(bytes) ; <pick>(<text>, <text>)
        CASE WHEN <bool> THEN <text> ELSE <text> END ; CASE <text> WHEN 'a' THEN 'b' WHEN <text> THEN <text> END
        regexp_extract(<text>, <regexp>) ; regexp_extract(<text>, <grouped>, 2) ; regexp_extract(<text>, <grouped>, 1, 'i')
        regexp_replace(<text>, <regexp>, '-') ; regexp_replace(<text>, <regexp>, '(\\0)', 'g')
        regexp_replace(<text>, <grouped>, '\\2\\\\\\1', 'gi') ; strftime(<instant>, <write>) ; strftime(ns, <write>)
        json_extract_string(doc, <path>) ; json_extract_string(doc, <small>) ; json_extract_string(to_json(items), '$[0].tags')
        to_json(<exact>)::VARCHAR ; to_json(<nested>)::VARCHAR ; to_json(<int> / 7)::VARCHAR ; to_json(<cast>(doc AS JSON))::VARCHAR
        words[<small>] ; items[<small>].tags[<small>]
    """),
    "date": rules("""
        <date> + <small> ; <date> - <small> ; <cast>(<stamp> AS DATE) ; ns::DATE ; <cast>(written AS DATE) ; <pick>(<date>, <date>)
        make_date(2020 + <small>, <small>, 28 + <small>)
    """),
    "stamp": rules("""
        <cast>(<instant> AS <stamptype>) ; <cast>(written AS <stamptype>) ; ns::TIMESTAMP ; <pick>(<stamp>, <instant>)
        epoch_ms(i32 * 1001::BIGINT) ; to_timestamp(i32 / 7) ; to_timestamp(d9) ; make_timestamp(i32 * 999999::BIGINT)
        make_timestamp(2024, <small>, 29, <small> * 6, <small>, <small> * 12.25) ; date_trunc(<unit>, <instant>)
        timezone(<zone>, <stamp>) ; <stamp> AT TIME ZONE <zone> ; strptime(formatted, <read>)::<stamptype>
        try_strptime(formatted, <read>)::<stamptype>
    """),
    "other": rules("""
        encode(<text>) ; <cast>(<text> AS BLOB) ; bytes || bytes ; <cast>(bytes::VARCHAR AS BLOB) ; id::BLOB
        <cast>(upper(id::VARCHAR) || word AS UUID) ; <cast>(written AS TIME) ; ts::TIME ; <cast>(written AS TIMESTAMP_NS)
        ts::TIMESTAMP_NS ; make_timestamp_ns(i64 // 2) ; strptime(formatted, '%c.%n') ; coalesce(ns, ts)
    """),
    "nested": rules("""
        items[<small>] ; items[<small>].tags ; coalesce(item.tags, words) ; CASE WHEN <bool> THEN items END
        CASE WHEN <bool> THEN attrs END ; if(<bool>, item, items[1])
    """),
}
# These give times far from ours, in whose calendars and zones DuckDB's two libraries disagree, so nothing is built on them.
OUTERMOST = rules(
    "epoch_ms(<int>) ; to_timestamp(<num>) ; make_timestamp(<int>) ; (d + i32 // 2)::VARCHAR ; epoch_ms(<int>)::VARCHAR"
)
HOLE = re.compile(r"<([a-z]+)>")
NAME = re.compile(r"\b(" + "|".join(COLUMNS) + r")\b")


def expand(r, rule, depth):
    """Returns a random expression in our spelling and in DuckDB's."""
    rule, _, theirs = rule.partition(" => ")
    parts = [grow(r, kind, depth) for kind in HOLE.findall(rule)]
    ours_left, theirs_left = iter(parts), iter(parts)
    ours = HOLE.sub(lambda _: next(ours_left)[0], rule)
    if theirs:
        return ours, re.sub(r"\$(\d)", lambda number: parts[int(number[1]) - 1][1], theirs)
    return ours, HOLE.sub(lambda _: next(theirs_left)[1], rule)


def grow(r, kind, depth):
    if kind in CHOICES:
        return expand(r, r.choice(CHOICES[kind]), depth)
    if kind not in RULES or depth == 0:
        leaf = r.choice(LEAVES[kind])
        return (f"({leaf})",) * 2 if leaf[0] in "-DT" else (leaf, leaf)
    while True:
        ours, theirs = expand(r, r.choice(RULES[kind]), r.randrange(depth))
        if NAME.search(ours):  # a constant that fails is refused at once
            return f"({ours})", f"({theirs})"


def random_expression(r):
    if r.random() < 0.03:
        return expand(r, r.choice(OUTERMOST), 1)
    kind = r.choices(list(RULES), [len(choices) for choices in RULES.values()])[0]
    return grow(r, kind, r.randint(1, 4))


def comparable(column):
    """Returns the type and the values in a form in which NaN equals itself and no time is out of Python's range."""
    column = column.combine_chunks()
    kind = column.type
    if pa.types.is_temporal(kind):
        column = column.view(pa.int32() if kind == pa.date32() else pa.int64())
    if kind == pa.uuid():
        return "string", [repr(value and str(value)) for value in column.to_pylist()]
    name = re.sub(r"\b(l|item): |int8|int16|int32", "", str(kind))
    return name, [repr(value + 0.0 if isinstance(value, float) else value) for value in column.to_pylist()]


def ask_duckdb(db, expression, rows):
    """Returns the type and the values for these rows, or None and the error. DuckDB's TRY would be quicker, but crashes."""
    query = f"SELECT {expression} FROM t WHERE list_contains({rows}::BIGINT[], rowid)"
    try:
        return comparable(db.execute(query).to_arrow_table()[0])
    except (duckdb.DataError, duckdb.ProgrammingError, duckdb.NotSupportedError) as error:
        return None, str(error).splitlines()[0]


def difference(db, table, answer, expression):
    def describe(row, ours):
        read = {name: comparable(table[name])[1][row] for name in NAME.findall(expression)}
        return f"we: {ours}; DuckDB: {ask_duckdb(db, expression, [row])[1]}; for {read}"

    if "refusal" in answer:
        return ask_duckdb(db, expression, [])[0] and f"we: {answer['refusal']}; DuckDB takes it"
    our_type, ours = comparable(pa.ipc.open_stream(base64.b64decode(answer["values"])).read_all()[0])
    failed = answer.get("failed", [])
    for row in failed[:4]:  # as each takes a query
        if ours[row] != "None" or ask_duckdb(db, expression, [row])[0]:
            return describe(row, "failure")
    others = [row for row in range(ROWS) if row not in failed]
    their_type, theirs = ask_duckdb(db, expression, others)
    if theirs != [ours[row] for row in others]:
        # In a cast, DuckDB lets one row's time zone apply to the next. Its answers for single rows have the last word.
        wrong = (row for row in others if ask_duckdb(db, expression, [row])[1] != [ours[row]])
        return next((describe(row, ours[row]) for row in wrong), None)
    return None if our_type in (their_type, "null") else f"we: {our_type}; DuckDB: {their_type}"


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    path = tmp_path_factory.mktemp("expressions") / "driver"
    subprocess.run(["go", "build", "-o", path, "./expressions"], cwd=Path(__file__).parents[1], check=True)
    return path


@pytest.mark.parametrize("seed", SEEDS)
def test_expressions_give_what_duckdb_gives(driver, seed):
    r = Random(seed)
    rows = pa.table(
        {
            name: pa.array([nullable(make)(r) for _ in range(ROWS)], kind)
            for name, (kind, make) in COLUMNS.items()
        }
    )
    expressions = [random_expression(r) for _ in range(EXPRESSIONS)]

    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, rows.schema) as writer:
        writer.write_table(rows)
    request = {
        "rows": base64.b64encode(stream.getvalue()).decode(),
        "expressions": [e[0] for e in expressions],
    }
    output = subprocess.run([driver], input=json.dumps(request).encode(), stdout=subprocess.PIPE, check=True)
    answers = [json.loads(line) for line in output.stdout.splitlines()]

    with duckdb.connect(config={"threads": 1}) as db:
        # The optimizer moves and drops parts of an expression, and with them their failures.
        db.execute("SET TimeZone = 'UTC'; CREATE TABLE t AS FROM rows; PRAGMA disable_optimizer")
        differences = [
            f"{ours}\n    {found}"
            for (ours, theirs), answer in zip(expressions, answers, strict=True)
            if (found := difference(db, rows, answer, theirs))
        ]
    assert not differences, "\n".join(["", *differences])
    assert sum("refusal" in answer for answer in answers) < EXPRESSIONS / 20
