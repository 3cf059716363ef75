"""MIOpen's ways of writing a problem: its two keys, and a command of MIOpenDriver."""

import re

from tunery.consumers.notation import DRIVER, FIND_KEY, PERF_KEY, Notation
from tunery.errors import InputError
from tunery.formats.miopen.driver import driver_command
from tunery.formats.miopen.keys import find_key, parse_find_key, parse_perf_key, perf_key
from tunery.formats.miopen.logs import read_one_command
from tunery.formats.miopen.recognising import looks_like_command
from tunery.problems.problem import Problem

# A find key ends in one layout or three, the types, the pass, perhaps the groups, and the variant. The layouts begin
# with that of the tensor which the pass reads, and are shown as those of x, w and y without repeats.
_CONV_DETAILS_SQL = r"""(
    SELECT {
        is_3d: regexp_matches(find_key, '^(\d+-){4}'),
        layouts: concat_ws('/', x, nullif(w, x), nullif(nullif(y, x), w)),
        variant: variant
    } FROM (
        SELECT
            if(tail.w = '' OR tail.pass = 'F', tail.first, tail.last) AS x,
            nullif(tail.w, '') AS w,
            nullif(if(tail.w = '' OR tail.pass = 'F', tail.last, tail.first), '') AS y,
            tail.variant AS variant
        FROM (
            SELECT regexp_extract(
                find_key,
                '-([A-Z]+)-(?:([A-Z]+)-([A-Z]+)-)?\w+-([FBW])(?:_g\d+)?(.*)',
                ['first', 'w', 'last', 'pass', 'variant']
            ) AS tail
        )
    )
)"""


def _begins_like_a_find_key(text: str) -> bool:
    return re.match(r"[0-9]+-", text) is not None


def _read_find_key(key: str) -> Problem:
    return parse_find_key(key).problem()


def _read_perf_key(key: str) -> Problem:
    return parse_perf_key(key).problem()


def _read_command(text: str) -> Problem:
    problems = read_one_command(text)
    if len(problems) > 1:
        raise InputError("the command stands for several passes; choose one with -F 1, 2 or 4")
    return problems[0]


NOTATIONS = (
    Notation(
        FIND_KEY,
        write=find_key,
        read=_read_find_key,
        recognises=_begins_like_a_find_key,
        is_key=True,
        conv_details_sql=_CONV_DETAILS_SQL,
    ),
    # Several problems can share a perf key, so a typed one is not taken for a problem.
    Notation(PERF_KEY, write=perf_key, read=_read_perf_key, is_key=True),
    Notation(DRIVER, write=driver_command, read=_read_command, recognises=looks_like_command),
)
