"""What a tracer is given, which is what docs/langgraph.md says leaves the machine. This tracer keeps it in memory."""

import threading
from contextlib import contextmanager
from contextvars import ContextVar
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from graph_kit import T, decide, task
from kit import KEY, edit, shell
from langchain_core.tracers.context import register_configure_hook
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from interlock import calls, say

TRACER = ContextVar("tracer", default=None)
register_configure_hook(TRACER, inheritable=True)


@contextmanager
def collect_runs():
    token = TRACER.set(RunCollectorCallbackHandler())
    try:
        yield TRACER.get()
    finally:
        TRACER.reset(token)


def traced(runs):
    return "".join(f"{run.inputs}{run.outputs}{run.error}{run.extra}{traced(run.child_runs)}" for run in runs)


def script(shop):
    shop.write("notes", "printed-text")
    shop.model.will(calls(edit("a.conf"), shell("cat notes")), say("The answer."))


def test_a_callers_graph_traces_messages_diffs_and_results_but_no_key(shop, any_of):
    script(shop)
    graph = any_of()
    with collect_runs() as tracer:
        for given in (task("the task"), decide("approve"), decide("approve")):
            graph.invoke(given, T)
    sent = traced(tracer.traced_runs)
    assert all(text in sent for text in ("the task", "+timeout=30", "printed-text", "The answer.")) and KEY not in sent


async def test_a_harness_traces_its_requests_but_no_message_and_no_result(shop, harness):
    script(shop)
    with collect_runs() as tracer:
        status = await harness.run("the task")
        while status.pending:
            status = await harness.approve(status.pending.id)
    sent = traced(tracer.traced_runs)
    assert "+timeout=30" in sent and "cat notes" in sent
    assert not any(text in sent for text in ("the task", "printed-text", "The answer.", KEY))


@pytest.fixture
def langsmith(shop):
    """Stands in for LangSmith on loopback, with the user's own switches on. Gives the paths that were posted to."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"{}")

        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            posted.append(self.path)
            self.do_GET()

    posted = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        shop.env |= {"LANGSMITH_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "LANGSMITH_API_KEY": "made-up"}
        shop.env |= dict.fromkeys(("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2", "LANGCHAIN_TRACING"), "true")
        yield posted
        server.shutdown()


@pytest.mark.system
@pytest.mark.parametrize("setting", ["", "1"])
def test_only_interlocks_own_setting_traces_the_command_line(shop, langsmith, setting):
    shop.env["INTERLOCK_TRACE"] = setting
    shop.model.will(calls(shell("echo $LANGSMITH_TRACING,$LANGCHAIN_TRACING,$LANGSMITH_TRACING_V2.")), say("Done."))
    shop.cli("run", "the task", "--approve", "all", cold=True)
    assert bool(langsmith) is bool(setting)
    assert "true,true,." in shop.model.results()[0]
