"""The analyses give the same answers on a real, local Spark as on DuckDB."""

import shutil
import sys
from datetime import UTC, datetime, timedelta

import ibis
import pandas as pd
import pytest

import episodic_analysis as ea
from tests.archive.archives import KEY, logged, run
from tests.logs import assert_same_tables
from tests.test_docs import ROOT, blocks

pytestmark = [
    pytest.mark.spark,
    pytest.mark.xdist_group("spark"),  # one JVM, however many workers
    # PySpark uses what pandas has deprecated, and leaves its result sockets to be collected.
    pytest.mark.filterwarnings("ignore::DeprecationWarning:pyspark"),
    pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning"),
]
AS_OF = "2026-06-01"


def earlier(log):
    return log.between(end="2026-05-18")


def later(log):
    return log.between(start="2026-05-18")


QUESTIONS = {
    "failure_causes": lambda log: ea.failure_causes(later(log), baseline=earlier(log)),
    "phase_health": ea.phase_health,
    "tool_performance": ea.tool_performance,
    "tool_performance by week": lambda log: ea.tool_performance(log, by=["week", "prompt_version"]),
    "cost_breakdown": ea.cost_breakdown,
    "cost_breakdown by part": lambda log: ea.cost_breakdown(log, by=["day", "part"]),
    "cost_breakdown by target": lambda log: ea.cost_breakdown(log, by=["tool", "target"]),
    "cost_breakdown in a span": lambda log: ea.cost_breakdown(log.last("165h"), by="content"),
    "cost_ceilings": ea.cost_ceilings,
    "policy_flags": ea.policy_flags,
    "recurring_errors": ea.recurring_errors,
    "compare": lambda log: ea.compare(earlier(log), later(log)),
    "early_warning": ea.early_warning,
    "unusual_runs": ea.unusual_runs,
    "ceiling_what_if": ea.ceiling_what_if,
    "cache_misses": ea.cache_misses,
    "savings_plan": ea.savings_plan,
    "savings_plan in a span": lambda log: ea.savings_plan(log.last("165h")),
    "pass_rates": ea.pass_rates,
}


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    from pyspark.sql import SparkSession

    folder = tmp_path_factory.mktemp("spark")
    settings = {
        "spark.master": "local[2]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.local.dir": str(folder),
        "spark.sql.warehouse.dir": str(folder),
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.sources.parallelPartitionDiscovery.threshold": "1000",
        "spark.sql.codegen.wholeStage": "false",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = SparkSession.builder.config(map=settings).getOrCreate()
        yield ibis.pyspark.connect(session)
        session.stop()


@pytest.fixture(scope="module")
def logs(spark, tmp_path_factory):
    archive = ea.Archive(tmp_path_factory.mktemp("sample"), KEY)
    archive.add(ea.sample())
    return archive.log(as_of=AS_OF), archive.log(spark, as_of=AS_OF)


def assert_same_answer(question, logs):
    expected, found = map(question, logs)
    pd.testing.assert_frame_equal(found.table, expected.table, rtol=1e-9)
    assert (found.headline, found.notes) == (expected.headline, expected.notes)
    return found


@pytest.mark.parametrize("name", QUESTIONS)
def test_an_analysis_gives_the_same_answer(logs, name):
    assert logs[1].runs.get_backend().name == "pyspark"
    assert len(assert_same_answer(QUESTIONS[name], logs).table)


def test_a_log_and_a_run_read_the_same(logs):
    for show in (repr, lambda log: repr(log.run("BILL-482"))):
        assert show(logs[1]) == show(logs[0])
    pd.testing.assert_frame_equal(*(log.run("BILL-482").steps() for log in logs))


def test_transcripts_with_outcomes_give_the_same_answers(spark, corpus, tmp_path):
    archive = ea.Archive(tmp_path)
    archive.add(ea.load(corpus / "claude-code/katas"))
    outcomes = corpus / "claude-code/katas-outcomes.csv"
    logs = [archive.log(backend).with_outcomes(outcomes) for backend in (None, spark)]
    for question in (ea.failure_causes, ea.cost_breakdown, ea.unusual_runs, ea.tool_performance):
        assert len(assert_same_answer(question, logs).table)


def test_unknowns_and_empty_selections_stay_as_they_are(spark, tmp_path):
    unjudged = [{"run_id": "c", "event": "tool_call", "tool": "unjudged"}]
    archive = ea.Archive(tmp_path / "history")
    archive.add(logged(tmp_path, "a.jsonl", [*run("a"), *run("b"), *unjudged]))
    said = pd.DataFrame({"run_id": ["a", "b"], "success": [True, None], "judge": [None, "x"]})
    logs = [archive.log(backend).with_outcomes(said) for backend in (None, spark)]
    assert_same_tables(*logs, ["runs"])
    assert len(assert_same_answer(ea.tool_performance, logs).table) == 2
    assert_same_answer(lambda log: ea.cost_breakdown(log.where(ticket="none")), logs)


def test_spark_reads_a_copy_at_a_url_in_any_zone(spark, tmp_path):
    archive = ea.Archive(tmp_path / "history")
    archive.add(logged(tmp_path, "a.jsonl", run("a")))
    copy = shutil.copytree(archive.path, tmp_path / "a copy [1]")
    here = archive.log(tz="Pacific/Auckland")
    there = archive.log(spark, url=f"file:{copy}", tz="Pacific/Auckland")
    shutil.rmtree(archive.path)
    assert_same_tables(there, here)
    assert there.runs.day.max().execute() == pd.Timestamp("2026-01-11")


def test_the_manuals_example(spark, tmp_path):
    """With the local session for a cluster, and an archive of the test's own."""
    archive = ea.Archive(tmp_path / "history")
    archive.add(logged(tmp_path, "a.jsonl", run("a", at=datetime.now(UTC) - timedelta(days=1))))
    [example] = blocks(ROOT / "docs/archive.md", "py")
    example = example.replace('master("spark://cluster:7077")', 'master("local[2]")')
    assert "spark://" not in example
    *steps, last = example.replace('"/shared/history"', repr(str(archive.path))).splitlines()
    names = {"ea": ea}
    exec("\n".join(steps), names)
    assert names["log"].runs.get_backend().name == "pyspark"
    assert eval(last, names).table.tool.tolist() == ["read"]


def test_an_older_archive_has_the_same_derived_columns_on_both(spark):
    archive = ea.Archive(ROOT / "tests" / "fixtures" / "archive-format-1", KEY)
    assert_same_tables(archive.log(spark), archive.log(), ["runs", "tool_calls", "errors", "spend"])
