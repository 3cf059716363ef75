"""The model of hipDNN's override policy, and the exact and compact tables that are made for it."""

import json
import math
import random
from pathlib import Path
from statistics import fmean

import pytest

from commands import cli_here
from helpers import conv
from tunery.consumers.hipdnn.compaction import compact_rules
from tunery.consumers.hipdnn.synthesis import Observation, collision_groups, engine_under, exact_rules, replay
from tunery.formats.hipdnn.engines import engine_id, hash_name
from tunery.formats.hipdnn.flatbuffer import graph_to_flatbuffer
from tunery.formats.hipdnn.json_graph import graph_from_json, graph_to_json
from tunery.formats.hipdnn.policy import ConfigPolicy, explain, graph_keys
from tunery.formats.hipdnn.table import Rule, Table, parse_table, table_lines
from tunery.options.publishing import LossBounds


def write_table(engine, problem):
    (key,) = graph_keys(problem.graph)
    Path("table.json").write_text("\n".join(table_lines([Rule(key, engine)])))


def graph_forms(case):
    """A conformance case's graph in each form that the policy takes. Damaged ones exist only as bytes."""
    if not case["graph"]:
        return [bytes.fromhex(case["graph_hex"])]
    graph = graph_from_json(case["graph"])
    return [graph, graph_to_flatbuffer(graph)]


def test_match_cases(shared):
    cases = json.loads((shared / "hipdnn/match-cases.json").read_text())["cases"]
    for number, case in enumerate(cases):
        path = Path(f"{number}.json")
        config = case["config"]
        if config is not None:
            path.write_text(config if isinstance(config, str) else json.dumps(config))
        for graph in graph_forms(case):
            decision = ConfigPolicy(path).query(graph, case["candidates"])
            assert decision.order == case["expect"], case["name"]
            table_was_loaded = str(path) not in decision.reason
            assert table_was_loaded == case["config_loads"], case["name"]


@pytest.mark.parametrize(
    "name, expected_id",
    [
        ("MIOPEN_ENGINE", 1563989756945604898),
        ("0x15B46865C717A122", 1563989756945604898),
        ("+1563989756945604898", 1563989756945604898),
        ("MIOPEN_ENGINE_DETERMINISTIC", -6748551569128940061),
        ("0XA258541A6DAA1DE3", -6748551569128940061),
        ("SelectionHeuristic::Config", 8780545043193714113),
        ("", 0),
    ],
)
def test_engine_ids(name, expected_id):
    assert engine_id(name) == expected_id


def test_a_number_too_large_for_an_id_is_a_name():
    assert engine_id(str(2**63)) == hash_name(str(2**63))


def test_the_variable_and_the_file_are_read_for_each_query(monkeypatch):
    policy = ConfigPolicy()
    graph = conv().graph
    monkeypatch.delenv("HIPDNN_HEUR_CONFIG_PATH", raising=False)
    assert policy.query(graph, ["A", "B"]).order is None
    monkeypatch.setenv("HIPDNN_HEUR_CONFIG_PATH", " table.json ")
    for engine, order in (("B", ["B", "A"]), ("A", ["A", "B"])):
        write_table(engine, conv())
        assert policy.query(graph, ["A", "B"]).order == order


def test_the_explain_command():
    write_table("B", conv())
    Path("graph.json").write_text(json.dumps(graph_to_json(conv().graph)))
    Path("junk.bin").write_bytes(b"\xff" * 64)

    def decision(graph, engines):
        return json.loads(cli_here("explain", "table.json", graph, "--engines", engines, "--format", "json").stdout)

    assert decision("graph.json", "A,B,C")["order"] == ["B", "A", "C"]
    declined = decision("graph.json", "A,C")
    assert declined["order"] is None
    assert "not a candidate" in declined["reason"]
    assert decision("junk.bin", "A,B")["order"] is None


def test_a_lone_string_is_one_engine():
    write_table("MIOPEN_ENGINE", conv())
    Path("graph.json").write_text(json.dumps(graph_to_json(conv().graph)))
    assert explain("table.json", "graph.json", "MIOPEN_ENGINE").order == ["MIOPEN_ENGINE"]
    assert ConfigPolicy("table.json").query(conv().graph, "MIOPEN_ENGINE").order == ["MIOPEN_ENGINE"]


def observed(problem, *, calls=1, barred=(), **times_ms):
    """Engine A is the default."""
    return Observation(problem.id, graph_keys(problem.graph), calls, times_ms, "A", frozenset(barred))


def ruled_engines(*observations):
    return [rule.engine for rule in exact_rules(collision_groups(observations))]


# No rule can tell these two apart.
HALF = conv(dtype="fp16")
SINGLE = conv(dtype="fp32")


def test_colliding_problems_get_the_engine_with_the_least_weighted_time():
    assert ruled_engines(observed(HALF, calls=10, A=3, B=1, C=2), observed(SINGLE, A=9, B=8, C=1)) == ["B"]
    assert ruled_engines(observed(HALF, A=3, B=1, C=2), observed(SINGLE, calls=10, A=9, B=8, C=1)) == ["C"]


def test_a_replay_gives_what_a_collision_loses():
    group = [observed(HALF, A=3, B=1), observed(SINGLE, A=4, B=5)]
    table = Table(exact_rules(collision_groups(group)))
    outcome = replay(table, group)
    assert outcome.weighted_loss == pytest.approx(0.2)
    assert outcome.worst_problem == SINGLE.id


def test_an_engine_that_failed_on_one_member_is_never_named():
    assert ruled_engines(observed(HALF, calls=99, A=3, B=1), observed(SINGLE, barred=["B"], A=3)) == []


def test_an_engine_that_does_not_accept_one_member_may_be_named():
    assert ruled_engines(observed(HALF, A=3, B=1), observed(SINGLE, A=3)) == ["B"]


def test_a_rule_that_repeats_the_default_is_left_out():
    assert ruled_engines(observed(conv(), A=1, B=2)) == []


def test_a_failing_default_is_overridden():
    assert ruled_engines(observed(conv(), barred=["A"], B=9)) == ["B"]


def test_a_rule_takes_any_stride_for_a_size_1_axis_and_tells_layouts_apart():
    (rule,) = exact_rules(collision_groups([observed(conv(filter=1, pad=0), A=2, B=1)]))
    assert [pattern.stride for pattern in rule.key.tensors] == [(256, 64, 8, 1), (4, 1, -1, -1)]
    assert parse_table("\n".join(table_lines([rule])).encode()).rules == [rule]
    assert engine_under(Table([rule]), observed(conv(filter=1, pad=0, layout="NHWC"), A=2, B=1)) is None


def random_observations(seed):
    """B tends to win on 3x3 filters and C on NHWC, with some noise. C fails on a few problems."""
    generator = random.Random(seed)
    observations = {}
    for _ in range(400):
        batch = generator.choice([1, 2, 8])
        channels = generator.choice([1, 4, 8, 32])
        size = generator.choice([7, 14, 28])
        filter_size = generator.choice([1, 3])
        layout = generator.choice(["NCHW", "NHWC"])
        dtype = generator.choice(["fp32", "fp16"])
        problem = conv(n=batch, c=channels, image=(size, size), filter=filter_size, layout=layout, dtype=dtype)

        typical_ms = {"A": 2.0, "B": 1.0 if filter_size == 3 else 3.0, "C": 0.7 if layout == "NHWC" else 4.0}
        times_ms = {engine: time_ms * generator.lognormvariate(0, 0.15) for engine, time_ms in typical_ms.items()}
        barred = []
        if generator.random() < 0.02:
            del times_ms["C"]
            barred.append("C")
        observations[problem] = observed(problem, calls=generator.randint(1, 5), barred=barred, **times_ms)
    return list(observations.values())


def times_under(table, observations):
    return [observation.time_ms(engine_under(table, observation)) for observation in observations]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("bounds", [LossBounds(0.02), LossBounds(0.05, 0.1), LossBounds(0, 0)], ids=str)
def test_compact_tables_are_shorter_and_keep_their_bounds(seed, bounds):
    observations = random_observations(seed)
    groups = collision_groups(observations)
    exact = Table(exact_rules(groups))
    compact = Table(compact_rules(groups, bounds))
    assert len(compact.rules) < 0.6 * len(exact.rules)
    assert not replay(compact, observations).failing

    calls = [observation.calls for observation in observations]
    exact_ms = times_under(exact, observations)
    compact_ms = times_under(compact, observations)
    ratios = [after / before for after, before in zip(compact_ms, exact_ms, strict=True)]
    total_time_ratio = fmean(compact_ms, weights=calls) / fmean(exact_ms, weights=calls)
    geomean_ratio = math.exp(fmean(map(math.log, ratios), weights=calls))
    rounding = 1e-9
    assert total_time_ratio <= 1 + bounds.overall + rounding
    assert geomean_ratio <= 1 + bounds.overall + rounding
    if bounds.per_problem is not None:
        assert max(ratios) <= 1 + bounds.per_problem + rounding
