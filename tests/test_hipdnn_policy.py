import json
import math
import random
from pathlib import Path

import pytest

from helpers import cli, conv
from tunery.consumers.hipdnn.compaction import compact_rules
from tunery.consumers.hipdnn.synthesis import Observation, collision_groups, engine_under, exact_rules, replay
from tunery.formats.hipdnn.engines import engine_id, hash_name
from tunery.formats.hipdnn.flatbuffer import graph_to_flatbuffer
from tunery.formats.hipdnn.json_graph import graph_from_json, graph_to_json
from tunery.formats.hipdnn.policy import ConfigPolicy, graph_keys
from tunery.formats.hipdnn.table import Rule, Table, parse_table, table_lines
from tunery.options.publishing import LossBounds


def write_table(engine, problem):
    Path("table.json").write_text("\n".join(table_lines([Rule(graph_keys(problem.graph)[0], engine)])))


def test_match_cases(shared):
    for number, case in enumerate(json.loads((shared / "hipdnn/match-cases.json").read_text())["cases"]):
        path, config = Path(f"{number}.json"), case["config"]
        if config is not None:
            path.write_text(config if isinstance(config, str) else json.dumps(config))
        graph = graph_from_json(case["graph"]) if case["graph"] else None
        for form in [graph, graph_to_flatbuffer(graph)] if graph else [bytes.fromhex(case["graph_hex"])]:
            decision = ConfigPolicy(path).query(form, case["candidates"])
            assert decision.order == case["expect"], case["name"]
            assert (str(path) not in decision.reason) == case["config_loads"], case["name"]


def test_engine_ids():
    assert hash_name("MIOPEN_ENGINE") == engine_id("0x15B46865C717A122") == engine_id("+1563989756945604898")
    assert hash_name("MIOPEN_ENGINE_DETERMINISTIC") == engine_id("0XA258541A6DAA1DE3") == -6748551569128940061
    assert hash_name("SelectionHeuristic::Config") == 8780545043193714113
    assert hash_name("") == 0
    assert engine_id(str(2**63)) == hash_name(str(2**63))


def test_the_variable_and_the_file_are_read_for_each_query(monkeypatch):
    policy, graph = ConfigPolicy(), conv().graph
    monkeypatch.delenv("HIPDNN_HEUR_CONFIG_PATH", raising=False)
    assert policy.query(graph, ["A", "B"]).order is None
    monkeypatch.setenv("HIPDNN_HEUR_CONFIG_PATH", " table.json ")
    for engine, order in (("B", ["B", "A"]), ("A", ["A", "B"])):
        write_table(engine, conv())
        assert policy.query(graph, ["A", "B"]).order == order


def test_explain():
    write_table("B", conv())
    Path("graph.json").write_text(json.dumps(graph_to_json(conv().graph)))
    Path("junk.bin").write_bytes(b"\xff" * 64)

    def explain(graph, engines):
        return json.loads(cli("explain", "table.json", graph, "--engines", engines, "--format", "json").stdout)

    assert explain("graph.json", "A,B,C")["order"] == ["B", "A", "C"]
    declined = explain("graph.json", "A,C")
    assert declined["order"] is None
    assert "not a candidate" in declined["reason"]
    assert explain("junk.bin", "A,B")["order"] is None


def observed(problem, calls=1, barred=(), default="A", **times):
    return Observation(problem.id, graph_keys(problem.graph), calls, times, default, frozenset(barred))


def engines(*observations):
    return [rule.engine for rule in exact_rules(collision_groups(observations))]


def test_colliding_problems_get_the_engine_with_the_least_weighted_time():
    half, single = conv(dtype="fp16"), conv()
    assert engines(observed(half, 10, A=3, B=1, C=2), observed(single, A=9, B=8, C=1)) == ["B"]
    assert engines(observed(half, A=3, B=1, C=2), observed(single, 10, A=9, B=8, C=1)) == ["C"]
    group = [observed(half, A=3, B=1), observed(single, A=4, B=5)]
    outcome = replay(Table(exact_rules(collision_groups(group))), group)
    assert (outcome.weighted_loss, outcome.worst_problem) == (pytest.approx(0.2), single.id)


def test_an_engine_that_failed_on_one_member_is_never_named():
    assert engines(observed(conv(dtype="fp16"), 99, A=3, B=1), observed(conv(), barred="B", A=3)) == []
    assert engines(observed(conv(dtype="fp16"), A=3, B=1), observed(conv(), A=3)) == ["B"], "inapplicable is harmless"


def test_rules_that_repeat_the_default_are_left_out_and_a_failing_default_is_overridden():
    assert engines(observed(conv(), A=1, B=2)) == []
    assert engines(observed(conv(), barred="A", B=9)) == ["B"]


def test_a_rule_takes_any_stride_for_a_size_1_axis_and_tells_layouts_apart():
    (rule,) = exact_rules(collision_groups([observed(conv(filter=1, pad=0), A=2, B=1)]))
    assert [pattern.stride for pattern in rule.key.tensors] == [(256, 64, 8, 1), (4, 1, -1, -1)]
    assert parse_table("\n".join(table_lines([rule])).encode()).rules == [rule]
    assert engine_under(Table([rule]), observed(conv(filter=1, pad=0, layout="NHWC"), A=2, B=1)) is None


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("bounds", [LossBounds(0.02), LossBounds(0.05, 0.1), LossBounds(0, 0)], ids=str)
def test_compact_tables_are_shorter_and_keep_their_bounds(seed, bounds):
    generator, observations = random.Random(seed), {}
    for _ in range(400):
        n, c, size, filter = (generator.choice(values) for values in ([1, 2, 8], [1, 4, 8, 32], [7, 14, 28], [1, 3]))
        layout, dtype = generator.choice(["NCHW", "NHWC"]), generator.choice(["fp32", "fp16"])
        problem = conv(n=n, c=c, image=(size, size), filter=filter, layout=layout, dtype=dtype)
        typical = {"A": 2.0, "B": 1.0 if filter == 3 else 3.0, "C": 0.7 if layout == "NHWC" else 4.0}
        times = {engine: time * generator.lognormvariate(0, 0.15) for engine, time in typical.items()}
        barred = ["C"] if generator.random() < 0.02 and times.pop("C") else []
        observations[problem] = observed(problem, generator.randint(1, 5), barred, **times)
    members = list(observations.values())
    groups = collision_groups(members)
    exact, compact = Table(exact_rules(groups)), Table(compact_rules(groups, bounds))
    before, after = ([m.time_ms(engine_under(table, m)) for m in members] for table in (exact, compact))

    def total(times, through=float):
        return sum(member.calls * through(time) for member, time in zip(members, times, strict=True))

    assert len(compact.rules) < 0.6 * len(exact.rules)
    assert not replay(compact, members).failing
    assert total(after) <= total(before) * (1 + bounds.overall) + 1e-6
    assert total(after, math.log) - total(before, math.log) <= total(before, bool) * math.log1p(bounds.overall) + 1e-6
    if bounds.per_problem is not None:
        assert all(new <= old * (1 + bounds.per_problem) + 1e-9 for old, new in zip(before, after, strict=True))
